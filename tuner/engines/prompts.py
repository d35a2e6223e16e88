"""Prompts for trials."""

import random


def random_tokens(source: random.Random, vocabulary: int, count: int) -> list[int]:
    """Varied, so that no cache hits and the experts vary; from the middle, away from the special tokens."""
    return source.choices(range(vocabulary // 8, max(1, vocabulary * 3 // 4)), k=count)
