"""What a larger micro-batch gains in reading prompts, and costs in generating."""
