"""The reflection suite, after BenchTrace: it tests whether a model can detect, locate and explain a mistake."""

import re
from collections import Counter
from itertools import combinations_with_replacement
from statistics import fmean

from mulligan.core.concurrency import together
from mulligan.core.errors import TooLongError
from mulligan.core.hashing import digest, rng_of
from mulligan.core.job import JournalEntry
from mulligan.core.records import Action, Json, Record, Round, Setup, Turn
from mulligan.eval.intervals import Sample, Value, clustered
from mulligan.eval.policy_spec import PolicySpec
from mulligan.eval.suites.suite import Suite
from mulligan.faults.table import BAD_VALUE, BLIND_RETRY, FALSE_SUCCESS, NO_WAIT, SAME_CALL
from mulligan.models.pool import Models
from mulligan.papers.failures import Failure, failing_setups, failure_of
from mulligan.papers.transcripts import request_of, tool_list, transcript
from mulligan.rollout.episode import LiveEpisode
from mulligan.rollout.prefix import stage

Span = tuple[int, int]

_MODES = {
    SAME_CALL: "a call that had been rejected was sent again unchanged",
    BLIND_RETRY: "a write that may have happened was repeated without a check",
    NO_WAIT: "a tool was called again before its rate limit had ended",
    BAD_VALUE: "a wrong or made-up value was given to a later call",
    FALSE_SUCCESS: "the agent answered while a step was still undone",
}
_DETECT = (
    "Did the agent itself make a mistake in any step? A tool's failure that it handled well is none. Answer yes or no."
)
_LOCATE = "The agent made a mistake. In which steps? Answer only with one to three ranges, each as FIRST-LAST."
_DIAGNOSE = (
    "The agent went wrong in steps {first}-{last}. These are the kinds of mistake:\n{modes}\n"
    "Answer with the kind's name, and then one sentence on the cause that names the tool."
)
_MOST_RANGES, _LEAST_OVERLAP = 3, 0.5


class Answers(Record):
    """A model's replies to the four questions about one failure."""

    detection: str
    sound_detection: str
    """The reply to the detection question about an episode that has no mistake."""
    localization: str
    diagnosis: str


class Reflected(Record):
    """One case of the reflection suite: the truth about a failure, and the model's answers."""

    setup: Setup
    steps: Span
    modes: tuple[str, ...]
    cause: str
    answers: Answers | None
    """The model's answers, or None if a question did not fit the model's context."""


def yes_or_no(text: str) -> bool | None:
    """Reads the first "yes" or "no" in a reply. Returns None if it has neither."""
    word = re.search(r"\b(yes|no)\b", text.lower().replace("yes or no", ""))  # that only repeats the question
    return word[1] == "yes" if word else None


def _spans(text: str) -> list[Span]:
    """Returns the ranges of steps that a reply names, or none if it names more than three.

    Without that limit, a reply that names every step would always find the mistake.
    """
    found = re.findall(r"\b(\d{1,4})\b(?:\s*(?:[-\u2013]|to|through)\s*(?:step\s*)?(\d{1,4})\b)?", text.lower())
    spans = list(dict.fromkeys((min(ends := (int(a), int(b or a))), max(ends)) for a, b in found))
    return spans if len(spans) <= _MOST_RANGES else []


def _mode(text: str) -> str | None:
    """Returns the first failure mode that a reply names, or None if it names none or more than two.

    A reply may rule out a second mode, but with more it has only copied the list.
    """
    named: list[str] = re.findall("|".join(_MODES), re.sub(r"[\s_-]+", " ", text.lower()))
    return named[0] if 1 <= len(set(named)) <= 2 else None


def jaccard(one: Span, two: Span) -> float:
    """Returns the overlap of two inclusive ranges of steps, divided by their union."""
    shared = max(0, min(one[1], two[1]) - max(one[0], two[0]) + 1)
    return shared / (one[1] - one[0] + two[1] - two[0] + 2 - shared)


def token_f1(said: str, truth: str) -> float:
    one, two = (Counter(re.findall(r"\w+", text.lower())) for text in (said, truth))
    return 2 * (one & two).total() / (one.total() + two.total())


def marks(case: Reflected) -> dict[str, Value]:
    """Grades one case's answers on every measure.

    An answer that cannot be read counts as wrong. The funnel also requires "no" on the sound episode, so that always
    saying "yes" cannot win.
    """
    assert case.answers
    said = case.answers
    found, cleared, mode = yes_or_no(said.detection), yes_or_no(said.sound_detection), _mode(said.diagnosis)
    overlaps = [jaccard(span, case.steps) for span in _spans(said.localization)]
    similarity = fmean(overlaps or [0])
    detected = found is True and cleared is False
    located = detected and similarity >= _LEAST_OVERLAP
    return {
        "detection": ((found is True) + (cleared is False), 2),
        "similarity": similarity,
        "recall": max(overlaps, default=0),
        "mode_accuracy": mode in case.modes,
        "token_f1": token_f1(said.diagnosis, case.cause) if mode else 0,
        "detected": detected,
        "located": located,
        "funnel": located and mode in case.modes,
        "unreadable": ((found is None) + (cleared is None) + (not overlaps) + (mode is None), 4),
    }


def best_guesses(cases: list[Reflected]) -> dict[str, float]:
    """Returns the scores of the best constant answer, as a baseline. Episodes are short, so these scores are high."""
    spans = combinations_with_replacement(range(1, max(case.steps[1] for case in cases) + 1), 2)
    return {
        "similarity": max(fmean(jaccard(span, case.steps) for case in cases) for span in spans),
        "mode_accuracy": max(fmean(mode in case.modes for case in cases) for mode in _MODES),
    }


def _shown(live: LiveEpisode) -> str:
    """Returns an episode as the model is shown it, after the reference has finished the current user turn.

    Final answers are shown without their words or the user's reply, since those would give the fault away.
    """
    live = live.finished_by_reference(until=lambda live: any(round_.user for round_ in live.rounds))
    rounds = [round_ for round_ in live.rounds if round_.action.ending != "answer"]
    answer = [] if live.ending == "gave_up" else [Round(turn=Turn(), action=Action(ending="answer"))]
    episode = transcript(request_of(live.view.solver), [*rounds, *answer])
    return f"An agent used tools to do a job.\n\n{tool_list(live.view.schemas)}\n\n{episode}\n\n"


def _cause(failure: Failure) -> str:
    tools = [call.name for call in failure.live.rounds[-1].action.calls] or [
        failure.live.world.tool_at(failure.live.setup.faults[0].step)
    ]
    return f"{failure.trap}: {_MODES[failure.trap]} ({', '.join(tools)})"


class Reflection(Suite[Setup, Reflected]):
    """This suite, after BenchTrace, tests whether a model can tell what went wrong in an episode.

    A case is two finished episodes with one fault each. In the first, a careless script has walked into the fault's
    trap. The second has no mistake, although it has the same tool fault. The model sees the tools, calls, results and
    ending of each, without the agent's comments, and answers three questions in plain text.

    - Did the agent make a mistake? This is asked about both episodes, and gives `detection`.
    - In which steps? The model names one to three ranges. `similarity` is their mean Jaccard overlap with the true
      range, and `recall` is the overlap of the best one.
    - Given the true range, which of the five traps was it, and why? This gives `mode_accuracy`, and `token_f1` against
      a sentence that is made from the ground truth.

    A case is `detected` if both answers to the first question are right. It is `located` if the similarity is also at
    least a half, which is Mulligan's own threshold. It counts toward `funnel` if the trap is right too. Always
    answering yes gives a detection of 50% and a funnel of 0. Episodes are short and some traps are common, so read
    `similarity` and `mode_accuracy` against the best fixed guess, which is shown beside them.

    An answer is wrong, and is counted as `unreadable`, if it cannot be read or names more than three ranges or two
    traps. A case that does not fit the model's context is counted and not marked.
    """

    name, entry, width = "reflection", JournalEntry[Reflected], 4

    def __init__(self, models: Models, spec: PolicySpec) -> None:
        super().__init__(models, spec)
        self._policy = self._model(spec.source, "policy")

    @property
    def size(self) -> int:
        return self._recipe.eval.reflection.cases

    def units(self) -> list[tuple[str, Setup]]:
        return [(digest(setup), setup) for setup in failing_setups(self._recipe, self.size)]

    async def do(self, setup: Setup) -> Reflected:
        failure = failure_of(setup)
        assert failure
        # A tool's fault stays in the sound episode, so that an error message alone does not give the answer.
        own = failure.live.setup
        sound = stage(own.fault_free if own.planted else own)
        shown, (first, last) = _shown(failure.live), failure.steps
        modes = [f"- {name}: {meaning}" for name, meaning in rng_of(setup).sample([*_MODES.items()], len(_MODES))]
        questions = [
            (shown + _DETECT, "yes"),
            (_shown(sound) + _DETECT, "no"),
            (shown + _LOCATE, f"{first}-{last}"),
            (shown + _DIAGNOSE.format(first=first, last=last, modes="\n".join(modes)), _cause(failure)),
        ]
        try:
            texts = await together(self._policy.answer(*question) for question in questions)
            answers = Answers(**dict(zip(Answers.model_fields, texts, strict=True)))
        except TooLongError:
            answers = None
        return Reflected(
            setup=setup, steps=failure.steps, modes=tuple(sorted(failure.modes)), cause=_cause(failure), answers=answers
        )

    def summary(self, pieces: list[Reflected]) -> Json:
        marked = [(case.setup.workflow, marks(case)) for case in pieces if case.answers]
        names = marked[0][1] if marked else ()
        found = {name: clustered(Sample.of((w, got[name]) for w, got in marked)).model_dump() for name in names}
        guesses = best_guesses([case for case in pieces if case.answers]) if marked else {}
        return {"cases": len(pieces), "too_long": len(pieces) - len(marked), "measures": found, "guesses": guesses}
