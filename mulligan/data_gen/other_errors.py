"""This module rewords the errors that Mulligan injected, for a renamed copy of a task."""

import re
from collections.abc import Sequence

from mulligan.core.hashing import seed_of
from mulligan.core.history import seen_calls
from mulligan.core.records import Episode
from mulligan.faults.replies import Replies, delay_in

_ANY_WORDING = frozenset(
    re.findall(
        r"\w+",
        "a access after again allowed and been change denied detail do error for good has hit in is limit many no not "
        "out permission rate reply request requests retry s seconds status that the this time timed timeout to too "
        "tool try trying use will",
    )
)
"""A model uses these words to say what kind of error it met. They stay true however that error is worded."""
_QUOTATION = re.compile(
    r"""(?<!\w)["'`\u201c\u2018](\w[^"'`\u201c\u201d\u2018\u2019\\\n]* [^"'`\u201c\u201d\u2018\u2019\\\n]*\w)"""
)


def other_errors(episodes: Sequence[Episode], seed: int) -> dict[str, str]:
    """Maps each injected timeout, rate limit and denial to a new text. A real tool's own errors are not included.

    The new text has the same delay, and is in the forms of `world.wording`.
    """
    found = set()
    for episode in episodes:
        for seen in seen_calls(episode.rounds):
            if (setup := episode.setup) and not seen.ok:
                facts = seen.call, setup.wording, delay_in(seen.result)
                old, new = Replies(setup.seed, *facts), Replies(seed_of("variant", seed, setup.seed), *facts)
                for error in (Replies.timed_out, Replies.limited, Replies.denied):
                    if error(old) == seen.result:
                        found.add((seen.result.text, error(new).text))
    return dict(sorted(found))


def quotes(words: str, old: str, new: str) -> bool:
    """Whether a model's words quote a part of the old error that the new one lacks, such as its status code."""
    words, old, new = words.lower(), old.lower(), new.lower()
    lost = set(re.findall(r"\w+", old)) - set(re.findall(r"\w+", new)) - _ANY_WORDING
    if any(re.search(rf"(?<!\d){word}(?!\d)" if word.isdigit() else rf"\b{word}", words) for word in lost):
        return True
    return any(part in old and part not in new for part in _QUOTATION.findall(words))
