"""This module makes other names with the same meaning for any environment's tools and arguments."""

import random
import re
from collections.abc import Collection, Iterable, Iterator

from mulligan.core.schemas import words_of
from mulligan.envs.domains.naming import VERBS

_VERBS = VERBS | {
    # The built-in domains' words for these five fit their own tools only.
    "add": ("append", "insert"),
    "create": ("make", "new"),
    "find": ("locate", "lookup"),
    "list": ("show", "browse", "enumerate"),
    "send": ("deliver", "dispatch"),
    "assign": ("allocate",),
    "book": ("reserve",),
    "calculate": ("compute",),
    "cancel": ("void",),
    "charge": ("bill",),
    "check": ("inspect", "verify"),
    "compute": ("calculate",),
    "delete": ("remove", "erase"),
    "display": ("show",),
    "edit": ("modify", "update"),
    "exchange": ("swap",),
    "fetch": ("get", "retrieve"),
    "launch": ("start",),
    "lookup": ("get", "retrieve"),
    "modify": ("update", "change", "edit"),
    "place": ("submit",),
    "purchase": ("buy",),
    "read": ("get", "fetch"),
    "refund": ("reimburse",),
    "remove": ("delete", "drop"),
    "retrieve": ("get", "fetch"),
    "run": ("execute",),
    "update": ("modify", "change", "edit"),
    "verify": ("validate", "confirm"),
    "view": ("show", "display"),
}
_ANY_VERB = frozenset(word for table in (VERBS, _VERBS) for verb, others in table.items() for word in (verb, *others))
_NOUNS = {
    "app": ("application",),
    "comment": ("remark",),
    "company": ("organization", "firm"),
    "content": ("text", "body"),
    "customer": ("client",),
    "description": ("desc",),
    "destination": ("dest", "target"),
    "details": ("info", "data"),
    "dir": ("directory", "folder"),
    "email": ("mail",),
    "folder": ("directory", "dir"),
    "id": ("ref", "identifier"),
    "ids": ("refs", "identifiers"),
    "info": ("details", "data"),
    "keyword": ("term", "query"),
    "limit": ("cap",),
    "location": ("place",),
    "message": ("msg",),
    "number": ("num",),
    "params": ("fields", "options"),
    "payload": ("body", "data"),
    "phone": ("telephone",),
    "quantity": ("qty",),
    "query": ("term",),
    "reason": ("explanation", "justification"),
    "receiver": ("recipient",),
    "source": ("src", "origin"),
    "stats": ("statistics",),
    "status": ("state",),
    "summary": ("synopsis", "overview"),
    "text": ("content", "body"),
    "title": ("heading",),
    "vendor": ("supplier",),
    "zip": ("postcode",),
}
_NAMESPACES = ("api", "app", "svc", "ops", "core", "backend")
_LINKS = frozenset({"all", "by", "for", "from", "of", "on", "to", "up"})
"""A name that has one of these words would read badly with its verb moved to the end."""
_LONGEST = 64
"""This is OpenAI's limit on the length of a tool's name."""
_NAME = re.compile(r"[A-Za-z][A-Za-z0-9]*(?:[_.-]+[A-Za-z0-9]+)*")


def is_compound(name: str) -> bool:
    """Whether a name is made of several words, as `order_id` and `orderId` are, and so cannot be an ordinary word."""
    return bool(re.search(r"[_.]|[a-z\d][A-Z]|-.+-", name))


def words_in_name(name: str) -> list[str]:
    return [word for word in words_of(re.sub(r"[.-]", "_", name)) if word]


def _joined(words: list[str], camel: bool) -> str:
    return words[0] + "".join(map(str.capitalize, words[1:])) if camel else "_".join(words)


class Style:
    """A style is one API's way of naming things: its synonyms, its case, its word order and its namespace."""

    def __init__(self, rng: random.Random, tools: Collection[str], arguments: Iterable[str]) -> None:
        used = {word for name in (*tools, *arguments) for word in words_in_name(name)}
        self._verbs, self._nouns = (self._synonyms(rng, table, used) for table in (_VERBS, _NOUNS))
        self._camel_tools, self._camel_arguments = rng.random() < 0.4, rng.random() < 0.4
        self._verb_last = rng.random() < 0.25
        self._id_word, self._namespace = rng.choice(["id", "ref"]), list[str]()
        unchanged = sum(next(self.tool(name)) == name for name in tools)
        if rng.random() < 0.2 or unchanged > 0.6 * len(tools):
            self._namespace = [rng.choice([word for word in _NAMESPACES if word not in used] or _NAMESPACES)]

    @staticmethod
    def _synonyms(rng: random.Random, table: dict[str, tuple[str, ...]], used: set[str]) -> dict[str, str]:
        """Picks synonyms for the `used` words. No used word is picked, since it already means something else."""
        chosen: dict[str, str] = {}
        for word in sorted(used & table.keys()):
            free = [other for other in table[word] if other not in used and other not in chosen.values()]
            if free and rng.random() < 0.8:
                chosen[word] = rng.choice(free)
        return chosen

    def _noun(self, word: str) -> str:
        """Returns a noun's synonym. A plural follows its singular, so a wrong `folders` stays near `folder`."""
        if word not in self._nouns and (singular := self._nouns.get(word.removesuffix("s"))):
            return f"{re.sub('y$', 'ie', singular)}s"
        return self._nouns.get(word, word)

    def tool(self, name: str) -> Iterator[str]:
        """Yields the names that a tool could have, the best first.

        The first word is kept if it may not be a verb: `add` alone may mean a sum, and `refund_find` begins with a
        noun.
        """
        first, *rest = words_in_name(name)
        is_verb = bool(rest) and first in _VERBS and (first in VERBS or rest[-1] not in _ANY_VERB)
        verb = self._verbs.get(first, first) if is_verb else first
        rest = list(map(self._noun, rest))
        words = [*rest, verb] if self._verb_last and is_verb and _LINKS.isdisjoint(rest) else [verb, *rest]
        for camel in (self._camel_tools, not self._camel_tools):
            yield _joined([*self._namespace, *words], camel)

    def argument(self, name: str, holds_id: bool) -> Iterator[str]:
        """Yields the names that an argument could have, the best first."""
        old = words_in_name(name)
        words = list(map(self._noun, old))
        if holds_id and len(old) == 1 and old[0] not in ("id", "ref", "key", "token", "uuid"):
            words.append(self._id_word)
        if words != old or is_compound(name):
            for camel in (self._camel_arguments, not self._camel_arguments):
                yield _joined(words, camel)


def other_names(
    tools: Iterable[str], arguments: dict[str, bool], taken: Collection[str], rng: random.Random
) -> tuple[dict[str, str], dict[str, str]]:
    """Returns two maps from old names to new ones, for the tools and for the arguments.

    `arguments` says of each argument whether it holds an id. New names are unique, and none is in `taken`. Earlier
    names choose first, and a name that finds no free alternative is left out of its map.
    """
    tools = [name for name in tools if _NAME.fullmatch(name)]
    arguments = {name: holds_id for name, holds_id in arguments.items() if _NAME.fullmatch(name)}
    style, used = Style(rng, tools, arguments), {*taken, *tools, *arguments}

    def chosen(options: dict[str, Iterator[str]]) -> dict[str, str]:
        names = {}
        for old, offers in options.items():
            new = next((one for one in offers if one == old or (one not in used and len(one) <= _LONGEST)), old)
            if new != old:
                names[old] = new
                used.add(new)
        return names

    new_tools = chosen({name: style.tool(name) for name in tools})
    return new_tools, chosen({name: style.argument(name, holds_id) for name, holds_id in arguments.items()})
