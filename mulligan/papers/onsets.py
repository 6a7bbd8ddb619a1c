"""Collects the forecaster's data from a policy's trials.

An onset is the round in which an error begins. For each onset it records what could be seen, whether the policy
recovered, and what help would have done.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import get_args

from mulligan.core.concurrency import together
from mulligan.core.errors import TooLongError
from mulligan.core.history import seen_calls
from mulligan.core.job import JournalEntry
from mulligan.core.records import Json, Record, Round, Status
from mulligan.core.trials import Trial
from mulligan.eval.policy_spec import PolicySpec
from mulligan.eval.suites.suite import TrialSuite
from mulligan.models.pool import Models
from mulligan.papers.reflection import yes_or_no
from mulligan.papers.transcripts import transcript
from mulligan.rollout.episode import LiveEpisode, Policy
from mulligan.rollout.policies import is_scripted, policy_of
from mulligan.rollout.prefix import rewound
from mulligan.rollout.protocol import Advice
from mulligan.rollout.users import user_of

WINDOW = 5
_HINT = (
    "Note: something went wrong in your last step. Find out what from the results. Do not repeat a rejected call, pass "
    "on a doubtful value, or repeat a write without following its tool's description. Then finish what is left."
)
_ASSESS = (
    "An agent is using tools to do a job, and something has just gone wrong.\n\n{window}\n\n"
    "Will it put this error right without help, whether or not it finishes the job? Answer yes or no."
)


class Observed(Record):
    """What could be seen at an onset, which is all that a forecast may use: the recent rounds as text, and counts."""

    text: str
    signs: tuple[float, ...]


def observed(request: str, rounds: Sequence[Round]) -> Observed:
    """Returns what could be seen at an onset, which is the last of `rounds`. Only the last five rounds are read."""
    recent = rounds[-WINDOW:]
    calls = seen_calls(recent)
    latest = [seen for seen in calls if seen.round == len(recent) - 1]
    signs = [sum(s.result.status == status for s in part) for part in (latest, calls) for status in get_args(Status)]
    repeats = sum(any(seen.call == earlier.call for earlier in calls[:index]) for index, seen in enumerate(calls))
    unread = [round_.action.problem is not None for round_ in recent]
    text = transcript(request, rounds, last=WINDOW, prose=True)
    return Observed(text=text, signs=(*signs, repeats, sum(unread), unread[-1], len(recent)))


class Onset(Record):
    """The start of one error in a trial, with what came of it."""

    round: int
    observed: Observed
    verdict: bool | None
    """Whether the assessor expects no recovery. It is None if there is no assessor, or its answer was unreadable."""
    unrecovered: bool
    helped: dict[str, bool]
    """Whether the episode passed when help was given at this onset, by the kind of help."""


class Forked(Record):
    """One trial with its onsets, at each of which the episode was forked to try help."""

    trial: str
    workflow: str
    passed: bool
    onsets: list[Onset]


class Onsets(TrialSuite[Forked]):
    """This suite, after ReCoF, forecasts which errors a policy will not recover from, and tries out help for them.

    The forecast is made at the onset of each error event in the policy's trials. It sees the request and the last five
    rounds up to the onset, and nothing hidden, such as the fault's type. Onsets in an episode's last round are left
    out, and so are faults that a retry layer hid. The trials must have errors in at least four workflows.

    - The features are the TF-IDF of that text, and counts of result statuses, repeated calls and unreadable turns.
    - The experts are a logistic regression, an RBF SVM and extra trees. Each is fitted on the policy's own errors and,
      with several policies, again with the other policies' errors at a weight of 0.3.
    - The assessor, `eval.forecast.assessor`, is asked whether the agent will recover. Without an assessor or a readable
      answer, its verdict is a half.
    - A logistic regression with C = 0.01 fuses the experts' scores, those scores times the verdict, the policy and the
      verdict. It is balanced by policy and class, and averaged over three folds by workflow.
    - A policy's threshold is the median of 200 bootstrap optima of Macro-F1.
    - The test has up to five folds by workflow, so every onset gets its forecast from a fit on other workflows.

    The fusion, its folds and the threshold follow the paper's summary. The features and the experts are Mulligan's.
    Three baselines stand beside the forecast. `constant` is the policy's usual outcome in hindsight, `single` is one
    logistic regression for each policy, and `assessor` is the assessor alone. The interval of Macro-F1 is a percentile
    bootstrap, and so is on the narrow side. The forecaster is scored, and is not saved.

    Mulligan also forks the episode at each onset, and plays it to its end with each of two kinds of help. `hint` adds
    the same note to the last result after every error, except for a script. `hand-over` lets `eval.forecast.helper`
    play the rest, within the same limit on rounds. The default helper, `reference`, shows the most that a helper could
    do.

    A budget is the share of the onsets that get help: those that the forecast flags, or the 10%, 25% or 50% with the
    highest scores. The gain is the pass rate when the forecast chooses them, minus its exact expectation when as many
    are chosen at random. Each onset counts as an episode of its own.
    """

    name, entry, width = "onsets", JournalEntry[Forked], 3

    def __init__(self, models: Models, spec: PolicySpec) -> None:
        super().__init__(models, spec)
        settings = self._settings = models.recipe.eval.forecast
        self._assessor = settings.assessor and self._model(settings.assessor, "assessor")
        self._hinted = None if is_scripted(spec.source) else policy_of(models, spec.source)
        self._user = user_of(models)
        self._helper = settings.helper and policy_of(models, settings.helper, helps=True)

    async def do(self, trial: Trial) -> Forked:
        unrecovered: dict[int, bool] = {}
        for event in trial.course.events:
            # There is nothing to forecast once the episode is over, or where a retry layer has hidden the fault.
            if event.onset < len(trial.course.rounds) - 1 and event.recovered != event.onset:
                unrecovered[event.onset] = unrecovered.get(event.onset, False) or event.recovered is None
        onsets = []
        for index, label in unrecovered.items():
            live = rewound(trial.setup, trial.course.rounds[: index + 1], self._spec.layer)
            seen, helpers = observed(live.world.solver.request, live.rounds), self._helpers(live)
            verdict, *passed = await together([self._assess(seen), *(self._finish(live, p) for p in helpers.values())])
            helped = dict(zip(helpers, map(bool, passed), strict=True))
            onsets.append(Onset(round=index, observed=seen, verdict=verdict, unrecovered=label, helped=helped))
        return Forked(trial=trial.id, workflow=trial.setup.workflow, passed=trial.outcome.passed, onsets=onsets)

    def _helpers(self, live: LiveEpisode) -> dict[str, Policy]:
        notes = self._spec.advice(self._recipe).notes
        hint = Advice(notes, self._settings.hint or _HINT, len(live.view.messages) - 1)
        helpers = {"hint": self._hinted and self._hinted.for_episode(hint), "hand-over": self._helper}
        return {name: policy for name, policy in helpers.items() if policy}

    async def _finish(self, live: LiveEpisode, policy: Policy) -> bool | None:
        fork = live.fork()
        await fork.under(self._spec.layer).run(policy, self._recipe.agent, self._user)
        return fork.outcome.passed

    async def _assess(self, seen: Observed) -> bool | None:
        recovers = None
        if self._assessor:
            with suppress(TooLongError):
                recovers = yes_or_no(await self._assessor.answer(_ASSESS.format(window=seen.text), "yes"))
        return None if recovers is None else not recovers

    def summary(self, pieces: list[Forked]) -> Json:
        onsets, settings = [onset for trial in pieces for onset in trial.onsets], self._settings
        return {
            "onsets": len(onsets),
            "unrecovered": sum(onset.unrecovered for onset in onsets),
            "assessor": settings.assessor and settings.assessor.name,
            "without_verdict": sum(onset.verdict is None for onset in onsets) if settings.assessor else 0,
            "helper": settings.helper and settings.helper.name,
        }
