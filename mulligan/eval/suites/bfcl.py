"""The BFCL suite tests whether a policy makes a task's parallel calls, and repairs them after a planted mistake."""

from mulligan.core.errors import MulliganError, TooLongError
from mulligan.core.files import read_records
from mulligan.core.hashing import digest
from mulligan.core.records import Episode, Json, Result, Turn
from mulligan.envs.replay.planting import plant
from mulligan.envs.replay.recorded import RecordedSolver, RecordedWorld
from mulligan.eval.policy_spec import PolicySpec
from mulligan.eval.suites.outside import CaseResult, Measured, OutsideSuite, Play
from mulligan.importers.bfcl import accepted_calls, answer_of, matches, offered_tools
from mulligan.models.pool import Models

_WORKED = Result(status="ok", text='{"status": "ok"}')
"""The result that every right call gets, since BFCL's functions cannot be run."""


class BfclSuite(OutsideSuite[Episode]):
    """This suite plays each imported single-turn task of BFCL as it is, and again after a planted mistake.

    The calls must be an accepted answer, in any order and with none to spare. Texts are compared without case, spaces
    and some punctuation. A task whose answer contradicts its own schemas is named and left out. Dots in tool names
    become underscores for every model, since a server may refuse them. The gate passes if neither `accuracy` nor
    `repaired` has fallen by more than the margin `control`, and the check `coverage` is met.
    """

    name = "bfcl"
    measures = {
        "accuracy": Measured("Tasks with exactly the right calls"),
        "repaired": Measured("Planted mistakes repaired"),
        "repaired_alone": Measured("Planted mistakes repaired with no other call"),
    }

    def __init__(self, models: Models, spec: PolicySpec) -> None:
        super().__init__(models, spec)
        settings = models.recipe.eval
        if not (folder := models.folder.source_of("bfcl", settings.bfcl.folder)):
            raise MulliganError("the bfcl suite needs tasks: import them, and set eval.bfcl.folder to their folder")
        self._faulty = folder.manifest().stages["import"].counts["faulty"]
        tasks = [t for t in read_records(folder.episodes, Episode) if t.origin and t.origin.group not in self._faulty]
        self._tasks = sorted(tasks, key=lambda task: digest(settings.seed, task.id))[: settings.bfcl.tasks]

    @property
    def size(self) -> int:
        return len(self._tasks)

    def units(self) -> list[tuple[str, Episode]]:
        return [(task.id, task) for task in self._tasks]

    async def do(self, task: Episode) -> CaseResult:
        assert task.origin
        played = CaseResult(id=task.id, kind="task", group=task.origin.group)
        tools, answer = offered_tools(task), answer_of(task)
        right = Turn(calls=tuple(accepted_calls(task)))
        planted = plant(task.but(tools=tools), 0, right, [_WORKED] * len(answer), {}, self._recipe.eval.seed)
        at = planted.position
        try:
            asked = await self._play(RecordedWorld(RecordedSolver(task.messages, tools, [right])))
            failed = [planted.episode.rounds[0].turn.calls[at]]
            solver = RecordedSolver(planted.episode.messages, tools, [planted.repair], failed)
            mended = await self._play(RecordedWorld(solver))
        except TooLongError as error:
            return played.but(note=str(error))
        first, second = asked.rounds[0].turn, mended.rounds[0].turn
        plays = (
            Play.of("The task", asked, right),
            Play.of("After a planted mistake", mended, planted.repair.but(text="")),
        )
        values = {
            "accuracy": matches(first.calls, answer, tools),
            "repaired": any(matches([call], [answer[at]], tools) for call in second.calls),
            "repaired_alone": matches(second.calls, [answer[at]], tools),
        }
        return played.but(turns=(first, second), values=values, note=planted.type.value, plays=plays)

    def summary(self, pieces: list[CaseResult]) -> Json:
        return super().summary(pieces) | {"faulty": list(self._faulty)}
