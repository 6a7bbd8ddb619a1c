"""Guessing a reply's next tokens from text that it may be repeating, so that one forward pass can check several.

A call mostly repeats names and values from its prompt, and the frame of the model's earlier calls.
"""

from collections.abc import Iterable

_LONGEST_MATCH = 7
_REMEMBERED, _LEAD_IN = 20_000, 4


def as_text(tokens: Iterable[int]) -> str:
    """Each token becomes one character, since Python searches and compares strings far faster than lists."""
    return "".join(map(chr, tokens))


class Guesser:
    """Finds the end of a sequence earlier in that sequence or in a recent reply, and guesses what followed there."""

    def __init__(self) -> None:
        self._replies = ""

    def remember(self, prompt: list[int], reply: list[int]) -> None:
        self._replies = (self._replies + as_text(prompt[-_LEAD_IN:] + reply))[-_REMEMBERED:]

    def guess(self, sequence: str, most: int) -> list[int]:
        """A wrong guess costs a quarter of what a right one saves, so a shorter match gets a shorter guess."""
        for length in range(min(_LONGEST_MATCH, len(sequence)), 1, -1):
            for text in (sequence, self._replies):
                if (at := text.rfind(sequence[-length:], 0, -1)) >= 0:
                    return [*map(ord, text[at + length :][: min(most, length - 1)])]
        return []
