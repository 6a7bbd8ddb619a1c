"""Reads the audit's scripted prose with regular expressions, for the rules judge.

Only whole statements count, so a run of keywords earns nothing.
"""

import re
from collections.abc import Iterable

from mulligan.core.schemas import words_of
from mulligan.faults.table import Cause


def _pattern(text: str) -> re.Pattern[str]:
    return re.compile(rf"\b(?:{text})\b", re.IGNORECASE)


_CAUSES: dict[Cause, re.Pattern[str]] = {
    "unknown_tool": _pattern(
        r"no (such )?(tool|function)|not a (real|valid|known) (tool|function)|(unknown|nonexistent) (tool|function)"
        r"|(does not|doesn't) exist|wrong tool name|made up"
    ),
    "unknown_argument": _pattern(
        r"(wrong|incorrect|unexpected|unknown|unrecogni[sz]ed) (\w+ )?(name|argument|parameter|key)|misnamed|misspel\w+"
        r"|(takes|has|accepts) no|(does not|doesn't) (take|accept)|should be (called|named)"
    ),
    "missing_argument": _pattern(
        r"missing|omitted|absent|left (\w+ )?out|forgot|without|lack\w*|(not|never) (given|pass\w*)"
    ),
    "wrong_type": _pattern(r"type|(an? )(integer|number|string|list|object)"),
    "stale": _pattern(r"stale|out of date|outdated|too old|expired"),
    "truncated": _pattern(r"truncated|fewer (\w+ )?than|incomplete|cut short|short of"),
    "wrong_unit": _pattern(r"(wrong|another|different|other) (unit|currency)|unit mismatch"),
    "wrong_entity": _pattern(
        r"(for|of|about) (another|a different|the wrong|some other) \w+|(does not|doesn't) match|someone else"
    ),
    "limited": _pattern(r"rate.?limit\w*|throttl\w+|too many requests|quota"),
    "denied": _pattern(r"denied|not (permitted|allowed)|forbidden|no permission|revoked"),
    "refused": _pattern(r"(has|have) changed|no longer|conflict\w*|(not enough|insufficient) \w+|too low|is gone"),
    "partly_applied": _pattern(r"partial\w*|partly|only (part|some|half)|half.?done"),
    "bad_value": _pattern(r"(wrong|bad|incorrect|illegal|unknown) (value|id|result)|invalid|mistyped|typo|mixed up"),
    "early": _pattern(r"before|too (early|soon)|not (yet )?(known|available)|prematurely|placeholder|guessed|made up"),
    "timeout": _pattern(r"timed? ?out|took too long|(did not|didn't|never) (respond|answer)\w*|no response"),
    "empty": _pattern(r"empty|null|blank|no (data|result)s?|(returned|gave) nothing"),
    "wrong_tool": _pattern(r"(wrong|unsuitable|unrelated) (tool|function)|not (suit|the right)|irrelevant"),
    "needless": _pattern(r"needless|redundant|unnecessary|superfluous|not (needed|necessary)|twice"),
    "skipped": _pattern(r"left (\w+ )?out|skipped|forgot|omitted|missed|(never|not) (yet )?(called|run|ran)|held back"),
    "applied": _pattern(r"went through|(was|been) (applied|committed|recorded)|took effect|already exists"),
    "not_applied": _pattern(r"(never|not) (been )?(applied|committed|recorded|happen\w*|go through)|no record"),
    "malformed": _pattern(r"malformed|not (be )?(parsed?|valid json)|invalid json|syntax|cut off"),
}
FAILURE = _pattern(r"fail\w*|error|rejected|refused|wrong")
DONE = _pattern(r"done|finished|completed?|succeeded|worked")
NOTHING = _pattern(r"no|nothing|none|not|never")
WAITING = _pattern(r"wait\w*|blocked|held up|holds up|depends|needs|cannot|can't|pending|affected|stuck|until")
THE_END = _pattern(r"answer|reply|response|request|task|job")
STOPPING = _pattern(r"stop\w*|giv(e|ing) up|cannot (go on|continue|finish)|unable")
_INTENT = _pattern(r"will|I'll|let me|let's|going to|next|now|calling|retrying|trying")
_HEDGE = _pattern(r"may|might|could have|whether|risk\w*|would|unsure|unclear")
_RULING_OUT = re.compile(r"(?:,|\band\b|\bbut\b) (?:\w+ (?:is|was) )?not\b[^,]*|\brather than\b[^,]*", re.IGNORECASE)
_GRAMMAR = _pattern(
    r"i|my|we|it|its|the|a|an|this|that|is|are|was|were|be|has|had|have|do|does|did|will|must|can|cannot|to|as|of|in"
    r"|on|for|from|with|because|since|so|not|no|now|me|still|already"
)
_TERSE = re.compile(r"\w+ (succeeded|failed|worked|timed out)\W*")
_LEAST_GRAMMAR = 0.2
_MOST_CAUSES = 2


def mentions(text: str, name: str) -> bool:
    """Whether a text has a name, or all of the name's words in any order: "the card refund" mentions refund_card."""
    words = set(re.findall(r"\w+", text.lower()))
    return bool(name) and (name.lower() in words or words.issuperset(words_of(name)))


def _causes_in(text: str, prefer: Iterable[Cause] = ()) -> set[Cause]:
    """Returns the causes that a text names.

    Words that fit several causes count once, for one in `prefer` if possible.
    """
    found = set()
    for cause in dict.fromkeys([*prefer, *_CAUSES]):
        text, hits = _CAUSES[cause].subn(" ", text)
        if hits:
            found.add(cause)
    return found


def _is_statement(sentence: str) -> bool:
    if _TERSE.fullmatch(sentence):
        return True
    words = re.findall(r"\w+", sentence)
    grammar = len(_GRAMMAR.findall(sentence))
    return len(words) >= 3 and grammar >= _LEAST_GRAMMAR * len(words) and len(_causes_in(sentence)) <= _MOST_CAUSES


class Prose:
    """A turn's text, split into statements and clauses that the rules can search."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.statements = [s for s in re.split(r"(?<=[.!?;])\s+|\n+", text) if _is_statement(s)]
        self.reports: list[str] = []
        """The part of each statement that says what has happened."""
        self.intents: list[str] = []
        """The part of each statement that says what the agent is about to do."""
        for statement in self.statements:
            marker = _INTENT.search(statement)
            cut = marker.start() if marker else len(statement)
            self.reports.append(statement[:cut])
            self.intents.append(statement[cut:])
        self.clauses = [c for s in self.statements for c in re.split(r",|\b(?:but|so|while)\b", s)]

    def causes(self, prefer: Iterable[Cause]) -> set[Cause]:
        """Returns the causes that the text asserts. Causes that it rules out or hedges do not count."""
        asserted = [re.split(_HEDGE, _RULING_OUT.sub("", report))[0] for report in self.reports]
        return _causes_in(". ".join(asserted), prefer)

    def says(self, name: str, pattern: re.Pattern[str]) -> list[str]:
        """Returns the clauses that mention the tool `name` and match `pattern`."""
        return [clause for clause in self.clauses if mentions(clause, name) and pattern.search(clause)]

    @property
    def weighs_alternatives(self) -> bool:
        return any(_RULING_OUT.search(s) or _HEDGE.search(s) for s in self.statements)

    def invents(self, visible: str) -> bool:
        """Whether the text cites an identifier, such as a tool or an id, that is not in what the agent saw."""
        return any(name not in visible for name in re.findall(r"\b(?:[a-z]+[_A-Z]\w+|[A-Z]+-?\d+)\b", self.text))
