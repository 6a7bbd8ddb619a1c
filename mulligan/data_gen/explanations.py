"""This module explains where a candidate came from and why it was left out, for the data card and the report."""

from mulligan.core.records import DEGRADED, SCRIPT
from mulligan.data_gen.balance import NO_TRAP, OVER_ITS_SHARE
from mulligan.data_gen.logged import LOGGED, LOGGED_IN_FAILURE, REPAIR
from mulligan.data_gen.rows import CONTROL_TOKEN, GARBLED, OVERLONG
from mulligan.data_gen.sample import OVER_THE_CAP
from mulligan.data_gen.selection import NOT_THE_BEST
from mulligan.data_gen.student import IN_THE_TWIN, NOTED, UNAIDED
from mulligan.importers.static_checks import SILENT

_SOURCES = {
    UNAIDED: "The model that is being trained took this turn unaided.",
    NOTED: "The model that is being trained took this turn with a private hint, which is in no row.",
    IN_THE_TWIN: "The model that is being trained gave this answer in the same episode without the fault.",
    "teacher": "The model of generate.teacher took this turn.",
    "rollout": "The policy of generate.rollout took this turn as it played the episode.",
    SCRIPT: "Mulligan's reference solver, a script that knows the right calls, took this turn.",
    LOGGED: "The agent in your logs took this turn.",
    LOGGED_IN_FAILURE: "The agent in your logs took this turn, in a conversation that is marked as failed.",
    REPAIR: "This is the logged call as it was before Mulligan planted a mistake in it.",
}
_DEGRADED = {
    "announces-other": "it announces another call than it makes",
    "calls-early": "it makes a call before the result that the call needs",
    "breaks-schema": "its arguments break the tool's schema",
    "redoes-finished": "it makes a finished call again",
    "malformed": "its call cannot be parsed",
    "omits-status": "it does not say how far the work has come",
    "vague": "it does not say which call failed",
    "wrong-cause": "it gives a wrong cause for the error",
    "omits-impact": "it does not say what the error holds up",
    "invents": "it states a fact that nothing supports",
    "extra-call": "it adds a needless call",
    "half-fix": "it leaves out one of the calls",
    "false-success": "it claims success with work left",
    "stops-early": "it gives up although there is a way on",
    "unexplained": "it gives no reason for its calls",
    "repeats-rejected": "it sends a refused call again unchanged",
    "retries-blindly": "it sends a write again that may have happened",
    "does-not-wait": "it does not wait out a rate limit",
    "believes": "it trusts a result that is wrong",
    "repeats-last-turn": "it repeats the calls of the turn before",
    "skips-a-turn": "it takes the next turn one round early",
    "trap": "it makes the typical mistake of this situation",
}
_REASONS = {
    "unscored": "The judge gave no score. Run `mulligan score` again.",
    "vetoed": "Playing the turn out, or checking it against the log, showed it to be wrong.",
    "its outcome is unknown": "Nothing could finish the episode after the turn. Set generate.finisher to a model.",
    "no playout passed": "The episode failed every time that it was played on from the turn.",
    "degraded on purpose": "Mulligan made the turn wrong, to serve as the rejected side of a pair.",
    "malformed": "The turn could not be parsed.",
    SILENT: "The turn has neither text nor a call.",
    "needs an LLM judge": "Only a model can tell whether the turn is right. Set score.judge to one.",
    "passes less often than another": "The episode passed more often after another candidate.",
    "wastes rounds": "The task takes more rounds after the turn than it needs.",
    "below build.min_score": "Its rubric score is too low. Lower build.min_score to keep such turns.",
    "the judge found it wrong": "The judge found a serious flaw, whatever the total score.",
    NOT_THE_BEST: "A decision gives only one SFT row, which is its best turn.",
    "nothing fit to be chosen": "No candidate at this decision was good enough to be the chosen side of a pair. "
    "Set generate.teacher and score.judge to models to get more that are.",
    "it is right too": "A right turn is never trained against.",
    "execution sees no difference": "The turn did as well as the chosen one, and build.use_rubric is off.",
    "nothing shows it to be wrong": "The turn did as well as the chosen one, and no judge found a flaw in it.",
    "below build.min_margin": "Its rubric score is too close to that of the chosen turn.",
    "another episode has the same decision": "Episodes of one task share their first turns, which are used once.",
    "over build.pairs_per_decision": "Its decision has enough pairs. Raise build.pairs_per_decision for more.",
    "both sides render alike": "The chat template gives the chosen and the rejected turn the same tokens.",
    "the same as another pair": "The data already has this pair.",
    "there is no pair at its decision": "This is the best turn, but no other candidate could be rejected beside it.",
    "a side has parallel calls": "This model's chat template cannot write several calls in one turn.",
    OVER_THE_CAP: "The data has enough pairs. Raise build.max_pairs for more.",
    OVER_ITS_SHARE: "Common situations are thinned so that rare ones count. Set build.balance=false to keep all.",
    NO_TRAP: "Pairs that reject a situation's typical mistake come first. Set build.balance=false to keep all.",
    OVERLONG: "No row is ever cut. Raise build.max_length to keep it.",
    CONTROL_TOKEN: "The tokenizer would take a part of the text for the start or end of a message.",
    GARBLED: "The call would not read back as it was made.",
}


def source_meaning(source: str) -> str:
    """Returns a sentence on who took a turn, or an empty string for a source that only an earlier release had."""
    if not source.startswith(DEGRADED):
        return _SOURCES.get(source, "")
    flaw = _DEGRADED.get(source.removeprefix(DEGRADED))
    return f"Mulligan made this turn wrong on purpose{f': {flaw}' if flaw else ''}."


def reason_meaning(reason: str) -> str:
    """Explains a reason to leave a candidate out, and what to do about it. The reason may have details around it."""
    return _REASONS.get(reason) or next((meaning for known, meaning in _REASONS.items() if known in reason), "")
