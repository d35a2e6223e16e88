"""Whether an OpenAI-compatible server really batches, found by timing requests to it."""
