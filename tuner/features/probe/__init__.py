"""Whether a server really batches, found by timing requests through an OpenAI-compatible API or Triton's own."""
