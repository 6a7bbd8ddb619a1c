"""Checks a judge against the calibration set.

The set holds unedited turns of two models, each with what execution found and with labels from a strong model.

The turns are by granite-4.0-350m and the strong model, in the built-in training domains at both tiers and at a clinic's
front desk. The strong model answered the judge's own prompts without seeing a turn's source or outcome, and labelled a
fifth of the turns again in separate conversations. No person has checked the labels.

`python benchmarks/calibration/make.py STEP DIR` makes the set again:

1. `ask` writes `DIR/requests.jsonl`, a batch for the strong model. Put its replies in `DIR/replies.jsonl`.
2. `play` samples Granite and executes every turn.
3. Audit the judge `first@batch`, and `second@batch` on a fifth of the turns, with
   `audit.pairs=0 audit.vetoed=0 --out DIR/run`.
4. `label` copies their scores into the set.
"""

from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path

from mulligan.audit.cases import AuditCase
from mulligan.audit.measures import ItemScores, agreement
from mulligan.core.files import read_records, shipped
from mulligan.core.hashing import digest
from mulligan.core.recipe import Recipe
from mulligan.core.records import Candidate, Episode, Json, Record, Turn
from mulligan.rubric.items import Rubric

OUTCOMES = ("right", "wastes rounds", "vetoed")


class CalibrationTurn(Record):
    """One turn of the calibration set, with its context. The judge is shown neither its `source` nor its `outcome`."""

    environment: str
    tools: list[Json]
    messages: list[Json]
    recovery: bool
    source: str
    turn: Turn
    outcome: str
    labels: dict[str, float] = {}
    second_labels: dict[str, float] = {}
    """A second set of labels from the same model, given in a conversation that had not seen the first set."""

    @property
    def id(self) -> str:
        return digest(self.messages, self.tools, self.turn)

    @property
    def case(self) -> AuditCase:
        """The turn as an audit case that the judge can score."""
        history = sum(message["role"] == "assistant" for message in self.messages)
        episode = Episode(
            id=self.id, protocol="tools", messages=self.messages, tools=self.tools, rounds=(), history=history
        )
        ids: Json = dict.fromkeys(("id", "episode", "decision"), self.id) | dict.fromkeys(("veto", "regret", "e5"))
        candidate = Candidate(**ids, round=0, source="model", turn=self.turn, recovery=self.recovery, executed=True)
        return AuditCase(episode=episode, turns={"calibration": candidate})


def calibration_file() -> Path:
    return shipped("rubric", "calibration") / "turns.jsonl"


def calibration_turns(recipe: Recipe) -> list[CalibrationTurn]:
    """Returns the first `audit.calibration` turns. The file is in random order, so they are a fair sample."""
    return list(islice(read_records(calibration_file(), CalibrationTurn), recipe.audit.calibration))


def against_execution(scored: Iterable[tuple[str, ItemScores]], rubric: Rubric, least: float) -> Json:
    """Counts, for each outcome of execution, the turns and how many of them these scores would accept as targets.

    A target needs a mean of at least `least`, and no item at its lowest level. `agreement` is the share of all turns on
    which the scores agree with execution: a right turn is accepted, or a wrong one is rejected.
    """
    judged = [item for item in rubric.items if item.by == "judge"]
    found = {outcome: {"n": 0, "passed": 0} for outcome in OUTCOMES}
    for outcome, scores in scored:
        if (mean := rubric.mean(scores, judged)) is not None:
            found[outcome]["n"] += 1
            found[outcome]["passed"] += mean >= least and not rubric.condemns(scores)
    right, *wrong = found.values()
    agreeing = right["passed"] + sum(one["n"] - one["passed"] for one in wrong)
    total = sum(one["n"] for one in found.values())
    return found | {"agreement": agreeing / total if total else None}


def calibration_findings(turns: Sequence[tuple[CalibrationTurn, ItemScores]], rubric: Rubric, least: float) -> Json:
    """Returns how well the judge and the labels agree with execution, and the two sets of labels with each other.

    `turns` pairs each turn with the audited judge's scores.
    """
    items = [item.id for item in rubric.items if item.by == "judge"]
    return {
        "turns": len(turns),
        "judge": against_execution(((turn.outcome, scores) for turn, scores in turns), rubric, least),
        "labels": against_execution(((turn.outcome, turn.labels) for turn, _ in turns), rubric, least),
        "labelled_twice": agreement(((turn.labels, turn.second_labels) for turn, _ in turns), items),
    }
