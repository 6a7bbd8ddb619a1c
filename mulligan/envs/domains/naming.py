"""Gives a domain's tools other names, so that a model learns to read the tool list and not to recite it."""

from functools import lru_cache

from mulligan.envs.domains.tools import Tool, reworked
from mulligan.envs.domains.workflows import Domain

VERBS = {
    "get": ("fetch", "read", "lookup"),
    "list": ("show", "browse", "all"),
    "find": ("check", "last", "view"),
    "search": ("query", "scan", "locate"),
    "pick": ("choose", "select", "suggest"),
    "set": ("update", "change", "put"),
    "create": ("make", "new", "open"),
    "add": ("post", "attach", "append"),
    "send": ("deliver", "dispatch", "issue"),
}
_VOCABULARIES = 4
STYLES = 3 * _VOCABULARIES


def _styled(name: str, style: int) -> str:
    shape, vocabulary = divmod(style, _VOCABULARIES)
    verb, *nouns = name.split("_")
    verb = (verb, *VERBS[verb])[vocabulary] if verb in VERBS else verb
    return ("_".join([verb, *nouns]), verb + "".join(map(str.title, nouns)), "_".join([*nouns, verb]))[shape]


@lru_cache(maxsize=256)
def renamed(domain: Domain, style: int) -> dict[Tool, Tool]:
    """Maps each tool to its renamed form in one style.

    A tool keeps its name if the new one would clash with another's.
    """
    names = {tool: _styled(tool.name, style) for tool in domain.tools}
    every = [name for tool, new in names.items() for name in {tool.name, new}] + ["wait", "give_up"]
    return reworked(domain.tools, lambda tool: {"name": names[tool] if every.count(names[tool]) == 1 else tool.name})
