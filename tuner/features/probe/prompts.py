"""Prompts of about a given length that no cache has seen, for a server whose tokeniser is unknown."""

import random

# Common enough to be one token each in most vocabularies.
_WORDS = (
    "time year way day man thing world life hand part child eye place work week case point home water room area "
    "money story fact month book job word side kind head house friend hour game line end law car city name team "
    "idea body back face level door art war party night light road tree river stone field ship bird rain fire"
)
_TASK = "Write a very long story with these words."
_FEWEST_WORDS = 4
SAMPLE_WORDS = (_FEWEST_WORDS, 40)  # of the two warm-ups


class Prompts:
    def __init__(self) -> None:
        self._random = random.Random()  # unseeded, or a second probe would find the first one's prompts cached
        self._fixed_tokens, self._tokens_per_word = 24.0, 1.0

    def calibrate(self, fewer: int | None, more: int | None) -> None:
        """From the server's counts of the warm-ups' tokens. The chat template is in both."""
        if fewer and more and 0.5 <= (per_word := (more - fewer) / (SAMPLE_WORDS[1] - SAMPLE_WORDS[0])) <= 10:
            self._fixed_tokens, self._tokens_per_word = fewer - SAMPLE_WORDS[0] * per_word, per_word

    def of_tokens(self, tokens: int) -> str:
        return self.of_words(round((tokens - max(0, self._fixed_tokens)) / self._tokens_per_word))

    def of_words(self, count: int) -> str:
        """Caches match from the beginning, so that is where prompts differ most."""
        words = self._random.choices(_WORDS.split(), k=max(_FEWEST_WORDS, count))
        return f"{self._random.randrange(10**7, 10**8)} {' '.join(words)}\n{_TASK}"
