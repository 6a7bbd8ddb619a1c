"""Undoes the escapes in a text, so that a private value is found however it is escaped."""

import html
import re
from bisect import bisect_right
from urllib.parse import unquote

_ESCAPE = re.compile(
    r"(?:%(?:25)?[C-F][0-9A-F](?:%(?:25)?[89AB][0-9A-F]){1,3})|%(?:25)?[2-7][0-9A-F]"
    r"|\\+u(?!d[89a-f])[0-9a-f]{4}|\\+(?-i:[nrt\"'/@_.+-])"
    r"|&(?:#\d{2,4}|#x[0-9a-f]{2,4}|commat|quot|apos|amp|plus|nbsp|[lg]t|[a-z](?:acute|grave|uml|tilde|circ));",
    re.IGNORECASE,
)
_PLAIN = str.maketrans(
    {chr(wide): chr(wide - 0xFEE0) for wide in (*range(0xFF10, 0xFF1B), 0xFF08, 0xFF09, 0xFF0B, 0xFF0D, 0xFF20)}
    | dict.fromkeys("\u00a0\u2009\u202f", " ")
    | dict.fromkeys("\u2010\u2011\u2012\u2013", "-")
    | dict.fromkeys("\u2502\u2503\u2551", "|")
)


def _meaning(escape: str) -> str:
    if escape[0] == "%":
        return unquote(unquote(escape))
    if escape[0] == "&":
        return html.unescape(escape)
    rest = escape.lstrip("\\")
    return chr(int(rest[1:], 16)) if len(rest) > 1 else {"n": "\n", "r": "\n", "t": "\t"}.get(rest, rest)


class Spelt:
    """A text as it is `written`, and as it `reads` without URL, JSON and HTML escapes.

    It maps positions in the unescaped text back to the written text.
    """

    def __init__(self, written: str) -> None:
        self.written = written
        self._places: list[int] = []
        """The position in `reads` of each character that was escaped."""
        self._ahead: list[int] = [0]
        """At index n, how many characters `written` is ahead of `reads` after n escapes."""

        def undo(found: re.Match[str]) -> str:
            if len(sign := _meaning(found[0])) != 1:
                return found[0]
            self._places.append(found.start() - self._ahead[-1])
            self._ahead.append(self._ahead[-1] + len(found[0]) - 1)
            return sign

        reads = _ESCAPE.sub(undo, written) if any(sign in written for sign in "%\\&") else written
        self.reads = reads if reads.isascii() else reads.translate(_PLAIN)

    def _at(self, place: int) -> int:
        return place + self._ahead[bisect_right(self._places, place - 1)]

    def replaced(self, changes: list[tuple[int, int, str]]) -> str:
        """Returns the written text with each (start, end, new text) change made.

        The changes are in order, and their positions are in `reads`. Punctuation in the new text is escaped as it was
        in the span that it replaces.
        """
        pieces, end = [], 0
        for start, stop, text in changes:
            signs = {
                self.reads[at]: self.written[self._at(at) : self._at(at + 1)]
                for at in range(start, stop)
                if not self.reads[at].isalnum()
            }
            pieces += [self.written[end : self._at(start)], "".join(signs.get(sign, sign) for sign in text)]
            end = self._at(stop)
        return "".join([*pieces, self.written[end:]])
