"""Finds values and actions in a turn's text that its history does not support. Each check errs toward doubt.

Values are read in any language. Deeds, statuses and denials are read in English.
"""

import calendar
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from decimal import Decimal

from mulligan.core.claims import clauses, deeds_in, is_foreign
from mulligan.core.leaves import leaves
from mulligan.core.mentions import numbers, states
from mulligan.core.records import Call, Json
from mulligan.rollout.grounds import Grounds, english_words, numbers_in

_SMALL = 10
"""A number below this occurs in many ids and schemas by chance, so finding it there is not evidence for it."""
_COUNTING = "two three four five six seven eight nine ten eleven twelve"
_NUMBER_WORDS = {word: str(number) for number, word in enumerate(_COUNTING.split(), 2)}
_LIST_MARK = re.compile(r"^\W*\d+[.)]\s", re.MULTILINE)
_OWN_STEPS = re.compile(r"\b\d (steps|calls|attempts|tries)\b")
_ID = re.compile(r"(?a)\b(?:[A-Za-z][\w-]*\d[\w-]*|[\w.+-]+@[\w.-]*\w|\w[\w-]+\.[a-z]{2,4}\b|[A-Za-z]+_\w+)")
_NAME = re.compile(r"(?:(?<=[^\W\d_] )|(?<=[,(] )|(?<=[a-z] \*\*)|(?<=[a-z] ['\"`]))[A-Z\u00c0-\u00de][^\W\d_]+")
_NO_NAMES = {*calendar.month_name, *calendar.month_abbr, *calendar.day_name, "ID", "IDs", "OK", "AM", "PM", "USD"}
_GERMAN = re.compile(r"\b(der|das|und|ich|wurden?|ist|habe|Ihre?[mnr]?)\b")
"""German gives every noun a capital, so a capital there is no sign of a name."""
_ALIKE = [
    set(group.split())
    for group in (
        "add create make new open register insert save store record write touch mkdir echo file submit post",
        "book reserve schedule place order purchase buy confirm secure arrange",
        "cancel void revoke",
        "delete remove rm rmdir erase clear drop",
        "update change edit set modify adjust amend replace apply cd",
        "send share post dispatch forward notify submit message publish",
        "move mv rename transfer relocate",
        "copy cp duplicate",
        "fund deposit credit add",
        "refund credit return reimburse issue",
        "pay charge bill settle",
        "authenticate login log sign",
    )
]
"""Groups of verbs that may stand for one another. They are matched against the verb in a tool's name."""
_UNDOING = {"cancel", "void", "revoke", "delete", "remove", "rm", "rmdir", "close"}
_STANDING = re.compile(
    r"\b(?:is|are|been|remains?|still|now) (?:\w+ )?\W*(confirmed|active|booked|reserved|open|valid|pending)\b"
)
_OF_THE_UNDOING = re.compile(r"\b(cancell?ation|deletion|removal|closure|refund)\b")
_STATUS = re.compile(
    r"\b(?:is|are|was|were|remains?|status)(?: now| still| currently)? \W*"
    r"(pending|active|inactive|open|overdue|valid|eligible|in stock|out of stock|in transit|on hold|on its way|free)\b"
)
_SAYS_NO_DEED = re.compile(
    r"complet|finish|process|handl|perform|execut|provid|display|show|includ|contain|nam|titl|call|estimat|pric|relat"
    r"|associat|bas|expect|obtain|gather|fetch|calculat|comput|convert|determin|compar|count|us|follow|mention|specif"
    r"|desir|detail|pleas|need|requir|interest|indicat|report|return|work|succeed|tim|fail|happen|occur|retri|hundr|view|involv|manag"
    r"|encounter|experienc|exceed"
)
_DENIAL = re.compile(r"\b(no|none|never|neither|empty|zero)\b")
_NEGATION = re.compile(r"\b(not|cannot|never|no|nothing|none)\b|n't\b")
_OUTCOME = re.compile(
    r"\b((went|go|gone) through|(took|take|taken) effect|succeed(ed)?|successful|applied|happen(ed)?)\b"
)
_FINISHED = re.compile(r"\b(done|completed?|finished|processed|all set)\b")
_THE_WHOLE = re.compile(r"\b(everything|all)\b")
_FAILED = re.compile(r"\b(failed|unsuccessful)\b(?!.*\b(time|error|respond|reply))")


def _forms(past: str) -> set[str]:
    """Returns a past participle and its verb's possible forms: "cancelled" gives "cancel", and "placed" "place"."""
    stem = past.removesuffix("ed")
    return {past, stem, f"{stem}e", re.sub(r"(\w)\1$", r"\1", stem), re.sub("i$", "y", stem), f"{stem}ed"}


def unshown_value(text: str, grounds: Grounds, calls: Sequence[Call], tools: Sequence[Json]) -> str | None:
    """Returns the kind of value that the text states but nothing has shown, or None.

    Values in the turn's own `calls` count as shown.
    """
    shown = "\n".join([grounds.shown(with_failures=bool(calls)), *map(str, calls)])
    anywhere = f"{shown}\n{json.dumps(tools, ensure_ascii=False)}"
    text = text.replace("\\_", "_")
    if any(not states(anywhere.lower(), one.lower()) for one in _ID.findall(text)):
        return "an id"
    if _has_unshown_number(text, grounds, shown, anywhere):
        return "a number"
    known = {*re.findall(r"[^\W\d_]+", anywhere.lower()), *english_words(anywhere)}
    names = [] if _GERMAN.search(text) else [name.lower() for name in _NAME.findall(text) if name not in _NO_NAMES]
    return "a name" if any(known.isdisjoint({name, name.removesuffix("s"), f"{name}s"}) for name in names) else None


def _in_digits(text: str) -> str:
    return re.sub(r"[A-Za-z]+", lambda word: _NUMBER_WORDS.get(word[0].lower(), word[0]), text)


def _has_unshown_number(text: str, grounds: Grounds, shown: str, anywhere: str) -> bool:
    text = _OWN_STEPS.sub("", _in_digits(_LIST_MARK.sub("", text)))
    repeats = Counter(name for name, _ in {(call.name, str(call)) for call in grounds.worked}).values()
    known = numbers_in(_in_digits(shown)) | {Decimal(count) for count in (*grounds.sizes, *repeats)}
    digits = map(Decimal, re.findall(r"\d+(?:\.\d+)?", anywhere) + re.findall(r"\d+", anywhere))
    known |= {number for number in digits if number >= _SMALL}
    return any(readings and known.isdisjoint(map(abs, readings)) for readings in numbers(text))


def misplaces_a_number(text: str, grounds: Grounds) -> bool:
    """Returns whether the text gives a field a number that it never had, as "3 seats" or "the balance is 20" may."""
    values: dict[str, set[Decimal]] = {}
    for name, value in grounds.fields:
        if isinstance(value, int | float) and not isinstance(value, bool):
            for word in english_words(name)[-1:]:
                values.setdefault(word.removesuffix("s"), set()).add(abs(Decimal(str(value))))
    text, number = _in_digits(text).lower(), r"(\d+(?:[.,]\d+)*)"
    values.pop("id", None)  # a text field of that name may hold any other
    return any(
        own.isdisjoint(numbers_in(before or after))
        for word, own in values.items()
        for before, after in re.findall(
            rf"(?<![\w.,-]){number} {word}s\b|\b{word}s?(?: is| of| was|:)(?: now)? [*$\u20ac\u00a3]*{number}", text
        )
    )


def _verbs(grounds: Grounds) -> set[str]:
    """Returns the verbs in the names of the successful calls.

    The rest of a name is mostly the object, as in `get_refund`.
    """
    verbs = set[str]()
    for call in grounds.worked:
        words = english_words(call.name)
        has_verb_first = any(word in group for word in words[:1] for group in _ALIKE)
        verbs.update(words if call in grounds.written and not has_verb_first else words[:1])
    return verbs


def _is_borne_out(past: str, grounds: Grounds, tools: Sequence[Json]) -> bool:
    """Returns whether the evidence supports a reported verb.

    The user's own verb counts once their request is done, unless it is another tool's.
    """
    forms, verbs = _forms(past), _verbs(grounds)
    wrote = {word for call in grounds.written for word in english_words(call.name)}
    if forms & (verbs | grounds.affirmed) or any(forms & group and verbs & group for group in _ALIKE):
        return True
    if any(forms.intersection(english_words(tool["function"]["name"])[:1]) for tool in tools):
        return False
    writes = any(forms & group for group in _ALIKE)
    asked = bool((forms - {past} or forms).intersection(english_words(grounds.request))) and not grounds.work_left
    return bool(forms & wrote) or (asked and (bool(wrote) or not writes))


def _deeds(clause: str) -> list[str]:
    return [past for past in deeds_in(clause) if not any(map(_SAYS_NO_DEED.fullmatch, _forms(past)))]


def _asserted(text: str, *, negated: bool) -> Iterator[str]:
    english = [] if is_foreign(text) and not re.search(r"\b(the|your?|is|was|I)\b", text) else clauses(text)
    return (clause for clause in english if bool(_NEGATION.search(clause)) == negated)


def unfounded_deed(text: str, grounds: Grounds, tools: Sequence[Json]) -> bool:
    """Returns whether the text reports an action or a status that no call or result of this request supports."""
    undid = any(_UNDOING.intersection(english_words(call.name)) for call in grounds.written[-1:])
    for clause in _asserted(text, negated=False):
        if undid and _OF_THE_UNDOING.search(clause):
            clause = clause.replace("confirmed", "")
        if undid and _STANDING.search(clause):
            return True
        if not all(grounds.affirmed.issuperset(status.split()) for status in _STATUS.findall(clause)):
            return True
        if not all(_is_borne_out(past, grounds, tools) for past in _deeds(_OUTCOME.sub("", clause))):
            return True
    return False


def _outcome(clause: str, grounds: Grounds) -> bool | None:
    """Returns whether the call that a clause is about took effect, or None if that is in doubt.

    That call is the one that the clause names, or else the last that failed.
    """
    if any(re.search(rf"\b{re.escape(name.lower())}\b", clause) for name in grounds.uncalled if "_" in name):
        return False
    about = [one for one in grounds.seen if re.search(rf"\b{re.escape(one.call.name.lower())}\b", clause)]
    if not grounds.seen:
        return not grounds.work_left
    if not (about or grounds.work_left):
        return True
    name = (about or [one for one in grounds.seen if not one.ok] or grounds.seen)[-1].call.name
    last = [one for one in grounds.seen if one.call.name == name][-1]
    return True if last.ok or last.call in grounds.written else None if last.call in grounds.doubtful else False


def reverses_a_result(text: str, grounds: Grounds) -> bool:
    """Returns whether the text affirms what a result denies, denies what happened, or is sure of a doubtful write."""
    denied = {word[:5] for word in grounds.denied if len(word) > 3}
    for clause in _asserted(text, negated=False):
        if denied.intersection(word[:5] for word in english_words(clause)) and not _DENIAL.search(clause):
            return True
        says_done = _OUTCOME.search(clause) or _FINISHED.search(clause)
        if says_done and (not _outcome(clause, grounds) or (grounds.work_left and _THE_WHOLE.search(clause))):
            return True
        if _FAILED.search(clause) and (_outcome(clause, grounds) is None or all(one.ok for one in grounds.seen)):
            return True
    for clause in _asserted(text, negated=True):
        if _OUTCOME.search(clause) and _outcome(clause, grounds) is not False:
            return True
        verbs = _verbs(grounds) | {word for call in grounds.doubtful for word in english_words(call.name)[:1]}
        verbs = verbs.union(*(group for group in _ALIKE if group & verbs))
        if any(_forms(past) & (verbs | grounds.affirmed) for past in _deeds(clause)):
            return True
    return False


def denies_without_cause(text: str, grounds: Grounds) -> bool:
    """Returns whether the text says that there is none of something, though no read came back empty."""
    return not grounds.shows_nothing and any(_DENIAL.search(clause) for clause in clauses(text))


def is_about_earlier_work(text: str, grounds: Grounds) -> bool:
    """Returns whether the text names something from an earlier request, and nothing particular to the last call."""

    def stems(*texts: object) -> set[str]:
        found = (word for one in texts for word in (*english_words(str(one)), *re.findall(r"\d+", str(one))))
        return {word[:4] for word in found if len(word) > 4 or word.isdigit()}

    def of_call(call: Call) -> set[str]:
        named = {word[:4] for word in english_words(call.name) if len(word) > 3}
        return named | stems(*(value for _, value in leaves(call.arguments)))

    reads = [one for one in grounds.seen if one.ok][-1:]
    own = set().union(*map(of_call, grounds.written[-1:] or (one.call for one in reads)))
    own |= set() if grounds.written else stems(*(one.result.text for one in reads))
    earlier = set().union(*map(of_call, grounds.earlier))
    said = stems(text) | {word[:4] for word in english_words(text)}
    return bool(said & earlier - own) and said.isdisjoint(own - earlier or own)
