"""Random prompts, which no cache has seen and which spread over a model's experts."""

import random

# These are common enough to be one token each in most vocabularies.
_WORDS = (
    "time year way day man thing world life hand part child eye place work week case point home water room area "
    "money story fact month book job word side kind head house friend hour game line end law car city name team "
    "idea body back face level door art war party night light road tree river stone field ship bird rain fire"
)
_TASK = "Write a very long story with these words."
_FEWEST_WORDS = 4
# calibrate() takes the token counts of two prompts with these numbers of words.
SHORT_SAMPLE_WORDS = _FEWEST_WORDS
LONG_SAMPLE_WORDS = 40
# A server's counts that give a ratio outside these limits are not believed.
_FEWEST_TOKENS_PER_WORD = 0.5
_MOST_TOKENS_PER_WORD = 10


class PromptSource:
    """Makes prompts as tokens for a model whose vocabulary is known, and as text for somebody else's server.

    The same seed gives the same prompts. Without a seed they are new each time, as a server that stays up needs.
    """

    def __init__(self, seed: int | None = None) -> None:
        self._random = random.Random(seed)
        # The tokens of the chat template and the task, which every prompt has.
        self._fixed_tokens = 24.0
        self._tokens_per_word = 1.0

    def tokens(self, vocabulary: int, count: int) -> list[int]:
        """Return token IDs from the middle of a vocabulary of that size, away from its special tokens."""
        ordinary_tokens = range(vocabulary // 8, max(1, vocabulary * 3 // 4))
        return self._random.choices(ordinary_tokens, k=count)

    def text_of_words(self, count: int) -> str:
        """Return a task with that many random words. Caches match from the start, so it starts with a number."""
        words = self._random.choices(_WORDS.split(), k=max(_FEWEST_WORDS, count))
        number = self._random.randrange(10**7, 10**8)
        return f"{number} {' '.join(words)}\n{_TASK}"

    def text_of_tokens(self, count: int) -> str:
        """Return a task that the server should count as about that many tokens."""
        tokens_for_words = count - max(0, self._fixed_tokens)
        return self.text_of_words(round(tokens_for_words / self._tokens_per_word))

    def calibrate(self, short_sample_tokens: int | None, long_sample_tokens: int | None) -> None:
        """Learn how the server counts, from its counts of the two sample prompts, if it gave them."""
        if not short_sample_tokens or not long_sample_tokens:
            return
        tokens_per_word = (long_sample_tokens - short_sample_tokens) / (LONG_SAMPLE_WORDS - SHORT_SAMPLE_WORDS)
        if _FEWEST_TOKENS_PER_WORD <= tokens_per_word <= _MOST_TOKENS_PER_WORD:
            self._tokens_per_word = tokens_per_word
            self._fixed_tokens = short_sample_tokens - SHORT_SAMPLE_WORDS * tokens_per_word
