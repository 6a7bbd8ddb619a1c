"""Runs the audit as a job, in which the judge and any second judge score every case."""

from collections.abc import Iterable, Iterator
from itertools import chain

from mulligan.audit.calibration import calibration_findings, calibration_turns
from mulligan.audit.cases import AuditCase, Role, audited_items, draw_cases
from mulligan.audit.findings import JudgedCase, Sheets, findings
from mulligan.audit.measures import ItemScores
from mulligan.audit.planted_claims import CLAIMS, claims_wanted, draw_claims
from mulligan.audit.sheet import LabelledRow
from mulligan.core.files import write_json, write_records
from mulligan.core.hashing import digest
from mulligan.core.job import Job, JournalEntry
from mulligan.core.records import Json, Score
from mulligan.models.pool import Models
from mulligan.rubric.judge import Judge


class Audit(Job[AuditCase, JudgedCase]):
    """The job that has the judges score every case, and writes the audit's findings."""

    entry = JournalEntry[JudgedCase]

    def __init__(self, models: Models, name: str, labels: list[LabelledRow]) -> None:
        self._recipe, self._folder, self._labels = models.recipe, models.folder.audit(name), labels
        second = models.recipe.audit.second_judge
        self._judge = Judge.of(models, models.recipe.score.judge)
        self._calibration = calibration_turns(models.recipe)
        self._second = second and Judge.of(models, second)

    @property
    def size(self) -> int:
        wanted, unscored = self._recipe.audit, sum(row.case is not None for row in self._labels)
        drawn = wanted.pairs * len(audited_items(self._judge.rubric)) + claims_wanted(self._recipe) * len(CLAIMS)
        return drawn + wanted.vetoed + unscored + len(self._calibration)

    def units(self) -> Iterator[tuple[str, AuditCase]]:
        cases = chain(
            draw_cases(self._recipe, self._judge.rubric),
            draw_claims(self._recipe),
            (row.case for row in self._labels if row.case),
            (turn.case for turn in self._calibration),
        )
        return ((digest(case.turns), case) for case in cases)

    async def do(self, case: AuditCase) -> JudgedCase:
        async def by(judge: Judge) -> dict[Role, Score]:
            scores = await judge.score_all(list(case.turns.values()), case.episode)
            return dict(zip(case.turns, scores, strict=True))

        return JudgedCase(
            case=case, scores=await by(self._judge), second=await by(self._second) if self._second else {}
        )

    def gap(self, piece: JudgedCase) -> str | None:
        return next(
            (score.error for score in [*piece.scores.values(), *piece.second.values()] if score.unanswered), None
        )

    def finish(self, pieces: Iterable[JudgedCase], unanswered: int) -> Json:
        judged = list(pieces)
        asked = {score.candidate: score.scores for one in judged if (score := one.scores.get("labelled"))}
        labels: list[tuple[ItemScores, ItemScores]] = [
            (row.human, asked[row.case.turns["labelled"].id] if row.case else row.model) for row in self._labels
        ]
        given = {score.candidate: score.scores for one in judged if (score := one.scores.get("calibration"))}
        turns, rubric = [(turn, given.get(turn.id, {})) for turn in self._calibration], self._judge.rubric
        sheets: Sheets = {"labels": labels, "calibration": [(turn.labels, scores) for turn, scores in turns]}
        found = findings(judged, sheets, rubric)
        found["calibration"] = calibration_findings(turns, rubric, self._recipe.build.min_score) if turns else None
        names = {"judge": self._judge.name, "second_judge": self._second.name if self._second else None}
        write_records(self._folder / "cases.jsonl", judged)
        write_json(self._folder / "audit.json", names | found)
        return {"cases": len(judged), "labelled_rows": len(labels)}
