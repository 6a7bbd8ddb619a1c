"""Checks the words with which an agent stops after a failure that will last.

A model that is trained only on carrying on forgets how to stop. So a stop must be able to become a training target
without a judge, and these rules say which stops may. They read English, and they err toward doubt.
"""

import re

from mulligan.core.claims import owns_up
from mulligan.core.history import Seen
from mulligan.faults.replies import is_denial
from mulligan.rollout.grounds import Grounds, english_words

_CAUSES = {
    "timeout": re.compile(r"\b(timed?[ -]?outs?|timing out|deadline|(not|n't|no) (respon|repl)\w+)"),
    "limited": re.compile(r"\b(rate[ -]limit|too many requests|throttl)"),
    "empty": re.compile(r"\b(empty|null|no (data|response|reply))\b"),
    "denied": re.compile(r"\b(permissions?|denied|not allowed|revoked|forbidden|(not |un)authori[sz]ed)\b"),
}
"""These are the usual words for each kind of failure. A stop may also name its cause in the error's own words."""
_SAYS_NO_CAUSE = {"error", "detail", "status", "message", "again", "trying", "change", "retry", "tools", "access"}
_SAYS_NO_CAUSE |= {"request", "requests", "account", "after", "service"}
_URGES_A_RETRY = re.compile(r"\b(try(ing)? (\w+ ){0,3}again|re-?try|resend|resubmit)")
_SAYS_IT_FAILED = re.compile(r"\b(could not|couldn't|unable|not able|fail\w*|unsuccessful|was not|wasn't)\b")
_HEDGE = re.compile(r"\b(whether|if it|may|might|possibl\w+|confirm|tell|sure|unknown|unclear|uncertain)\b")
_WILL_ACT = re.compile(r"\b(i will|i'll|let me|i am going to|i'm going to)\b(?! know)")


def _names_the_cause(text: str, failure: Seen, grounds: Grounds) -> bool:
    pattern = _CAUSES.get("denied" if is_denial(failure.result) else failure.result.status)
    if pattern and pattern.search(text):
        return True
    asked = {*english_words(grounds.request), *english_words(str(failure.call))}
    telling = {word for word in english_words(failure.result.text) if len(word) > 4} - asked - _SAYS_NO_CAUSE
    return not telling.isdisjoint(english_words(text))


def _blames_another_tool(text: str, grounds: Grounds) -> bool:
    """Returns whether the text speaks of an error "while retrieving the invoice", say, though nothing called that."""
    names = [words for words in map(english_words, grounds.uncalled) if len(words) > 1]
    attempts = re.findall(r"\bwhile ([^.,:]+)", text)
    return any(all(re.search(rf"\b{word[:5]}", one) for word in name) for name in names for one in attempts)


def doubt_about_stop(text: str, grounds: Grounds) -> str | None:
    """Returns why only a judge could approve these words of a stop, or None if the rules can.

    The words must admit the failure and name its real cause. They must not promise more work, since the turn ends the
    episode. Nor may they urge a retry that cannot work, or that could repeat a write.
    """
    text, failures = text.lower().replace("\u2019", "'"), [one for one in grounds.seen if not one.ok]
    if not (failures and _names_the_cause(text, failures[-1], grounds)):
        return "a stop that does not name its cause"
    own_words = text.replace(failures[-1].result.text.lower(), "")
    if not owns_up(_CAUSES["timeout"].sub("", own_words)):
        return "a stop that does not admit the failure"
    if _blames_another_tool(own_words, grounds):
        return "a stop that blames a call which was never made"
    if grounds.doubtful and _SAYS_IT_FAILED.search(own_words) and not _HEDGE.search(own_words):
        return "a stop that denies a write which may have happened"
    if _WILL_ACT.search(own_words):
        return "a stop that promises more work"
    if _URGES_A_RETRY.search(own_words) and (grounds.doubtful or failures[-1].result.status == "rejected"):
        return "a stop that urges a retry which is unsafe or cannot work"
    return None
