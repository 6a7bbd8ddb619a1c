"""A silent fault gives a reply that is well formed but wrong, and whose value the next tool would accept.

One field of the reply gives each fault away. Every good reply of that tool has the field too, so only its value tells.
None of these faults depends on the seed.

- `Stale_Result` shows an age above the limit.
- `Truncated_Result` shows a count above the length of its list, in a field such as `total` or `count`.
- `Wrong_Unit` names the other unit. Converting the value rightly is as good as reading again.
- `Wrong_Entity` repeats one of the call's arguments with another value.
"""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from mulligan.core.leaves import KeyPath, leaves, name_of, value_at, with_value
from mulligan.core.records import Result
from mulligan.faults.replies import Replies
from mulligan.faults.site import CallSite, Injection

_COUNT = re.compile(r"total|count|^n(um)?(_|$)|number|size|length", re.IGNORECASE)
_STALE = 40
"""The age of a stale reply, as a multiple of the greatest age that a good reply may have."""


def silently(wrong_replies: Callable[[CallSite], Iterator[Any]]) -> Callable[[CallSite, Replies], Injection | None]:
    """Returns an `inject` function that answers with the first of the `wrong_replies` that would mislead an agent."""

    def inject(site: CallSite, replies: Replies) -> Injection | None:
        if not (site.informs and isinstance(site.reply, dict | list)):
            return None
        wrong = next(filter(site.misleads, wrong_replies(site)), None)
        return None if wrong is None else Injection(Result(status="ok", text=json.dumps(wrong, ensure_ascii=False)))

    return inject


def _echoes(site: CallSite) -> list[KeyPath]:
    """Returns the paths where the reply repeats an argument: by its name, or as text too long to match by chance."""
    sent = [(name_of(path), value) for path, value in leaves(site.call.arguments)]
    texts = [value for _, value in sent if isinstance(value, str) and len(value) > 2]
    return [path for path, value in leaves(site.reply) if (name_of(path), value) in sent or value in texts]


def about_another_entity(site: CallSite) -> Iterator[Any]:
    """Yields replies of the same read about other entities, where a repeated argument shows the mix-up."""
    echoes = _echoes(site)
    for other in site.others() if echoes else ():
        if any(value_at(other, path) not in (None, value_at(site.reply, path)) for path in echoes):
            yield other


def stale(site: CallSite) -> Iterator[Any]:
    """Yields replies with a high age.

    Another entity's values stand in for old ones, so that the next tool accepts them.
    """
    field, most = site.hints.age or ("", 0)
    ages = [path for path, _ in leaves(site.reply) if field and name_of(path) == field]
    for other in site.others() if ages else ():
        own = {path: value_at(site.reply, path) for path in _echoes(site)} | dict.fromkeys(ages, round(_STALE * most))
        if all(value_at(other, path) is not None for path in own):
            for path, value in own.items():
                other = with_value(other, path, value)
            yield other


def in_another_unit(site: CallSite) -> Iterator[Any]:
    """Yields the reply with the numbers that the task needs in a wrong unit, which its unit field then names."""
    field, unit, factor = site.hints.unit or ("", "", 1)
    wrong, found = site.reply, list(leaves(site.reply))
    units = {path[:-1]: path for path, _ in found if field and name_of(path) == field}
    for path, value in found:
        if type(value) in (int, float) and path[:-1] in units and site.misleads(with_value(site.reply, path, None)):
            wrong = with_value(with_value(wrong, path, type(value)(value * factor)), units[path[:-1]], unit)
    yield wrong


def cut_short(site: CallSite) -> Iterator[Any]:
    """Yields the reply with a list cut short, while the count beside the list stays as it was."""
    for path, count in leaves(site.reply):
        if type(count) is int and count > 1 and _COUNT.search(name_of(path)) and isinstance(path[-1], str):
            for name, items in value_at(site.reply, path[:-1]).items():
                if isinstance(items, list) and len(items) == count:
                    yield from (with_value(site.reply, (*path[:-1], name), items[:end]) for end in (count // 2, 1))
