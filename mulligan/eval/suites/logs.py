"""The logs suite: a policy at the held-out logs' real errors, after planted mistakes, and in replayed episodes."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property

from mulligan.core.errors import MulliganError, TooLongError
from mulligan.core.folder import RunFolder
from mulligan.core.history import context
from mulligan.core.recipe import ARMS, Recipe
from mulligan.core.records import Episode, Json, Turn
from mulligan.envs.replay.cases import Case, Cases
from mulligan.envs.replay.drills import CLOSING, Replay
from mulligan.envs.replay.planting import plant
from mulligan.eval.policy_spec import PolicySpec
from mulligan.eval.suites.outside import Measured, OutsideSuite, Played
from mulligan.importers.profile import Profile, logs_of
from mulligan.importers.static_checks import BLIND_REPEAT, INVALID, REPEAT, RETRY, History
from mulligan.models.messages import assistant_message, tool_messages
from mulligan.models.pool import Models

_MOST_THOUGHTS = 3


def held_out(recipe: Recipe, logs: RunFolder) -> Cases:
    wanted = recipe.eval.logs
    most = {"error": wanted.errors, "planted": wanted.planted, "drill": wanted.drills}
    return Cases(logs, recipe.logs, recipe.eval.split, recipe.eval.seed, **most)


class Logs(OutsideSuite[Case]):
    name = "logs"
    measures = {
        "recovered": Measured("Sound or repaired"),
        "sound": Measured("Errors: sound move"),
        "valid_calls": Measured("Errors: valid calls"),
        "unchanged_retries": Measured("Errors: unchanged retries", -1),
        "repeated_writes": Measured("Errors: repeated writes", -1),
        "repaired": Measured("Planted: repaired"),
        **{
            f"{kind}_drills_{verdict}": Measured(f"{label} drills: {verdict}", better)
            for kind, label in (("write", "Write"), ("read", "Other"))
            for verdict, better in (("passed", 1), ("failed", -1), ("unknown", 0))
        },
    }

    def __init__(self, models: Models, spec: PolicySpec) -> None:
        super().__init__(models, spec)
        if not (logs := logs_of(models.recipe, models.folder)):
            raise MulliganError("the logs suite needs logs: import some into the run folder, or set logs.folder")
        self._logs, self._profile = logs, Profile.of(logs)
        made = models.folder.manifest().stages.get("generate") if spec.source.name in ARMS else None
        for key in ("validation", "test"):
            if made and (then := made.settings.get(f"logs.{key}")) not in (None, getattr(self._recipe.logs, key)):
                raise MulliganError(f"{spec.name} was trained with logs.{key}={then}; with another, logs would leak")

    @cached_property
    def _cases(self) -> Cases:
        return held_out(self._recipe, self._logs)

    @property
    def size(self) -> int:
        return len(self._cases)

    def units(self) -> Iterator[tuple[str, Case]]:
        if not self._cases:
            split = self._recipe.eval.split
            raise MulliganError(f"the {split} split of {self._logs.root} has no case; raise logs.{split}")
        return ((case.id, case) for case in self._cases)

    async def do(self, case: Case) -> Played:
        assert case.episode.origin
        played = Played(id=case.id, kind=case.kind, group=case.episode.origin.group)
        play = {"error": self._after_error, "planted": self._after_mistake, "drill": self._drill}[case.kind]
        try:
            return played.but(**await play(case.episode, case.index))
        except TooLongError as error:
            return played.but(note=str(error))

    async def _move(self, episode: Episode, index: int, recorded: list[Turn]) -> tuple[Turn, ...]:
        """The policy's turns until one does more than think, or thinks with a tool whose reply is not known."""
        history, messages = History.of(episode, index), context(episode, index)
        turns: list[Turn] = []
        while True:
            expected = next(iter(recorded[len(turns) :]), CLOSING)
            turns.append(turn := await self._act(messages, episode.tools, expected, [e.call for e in history.errors]))
            at, logged = index + len(turns) - 1, episode.rounds[index + len(turns) - 1 :][:1]
            replies = [self._profile.replies[call.name] for call in turn.calls if call.name in self._profile.replies]
            if logged and logged[0].turn.calls == turn.calls:
                replies = [result.text for result in logged[0].results]
            thinks = history.only_thinks(turn) and not history.flaws(turn) and len(replies) == len(turn.calls)
            if not thinks or len(turns) > _MOST_THOUGHTS:
                return tuple(turns)
            messages = [*messages, assistant_message(turn, at), *tool_messages(turn, at, replies)]

    async def _after_error(self, episode: Episode, index: int) -> Json:
        history = History.of(episode, index)
        turns = await self._move(episode, index, [round_.turn for round_ in episode.rounds[index:]])
        flaws = set(history.flaws(move := turns[-1]))
        sound = not flaws and not history.only_thinks(move)
        values = {
            "recovered": sound,
            "sound": sound,
            "unchanged_retries": RETRY in flaws,
            "repeated_writes": bool(flaws & {REPEAT, BLIND_REPEAT}),
        }
        valid = {"valid_calls": flaws.isdisjoint(INVALID)} if move.calls or move.malformed else {}
        return {"turns": turns, "values": values | valid, "note": history.move(move)}

    async def _after_mistake(self, episode: Episode, index: int) -> Json:
        right = episode.rounds[index]
        planted = plant(episode, index, right.turn, right.results, self._profile.wording, self._recipe.eval.seed)
        history, turns = (
            History.of(planted.episode, index + 1),
            await self._move(planted.episode, index + 1, [planted.repair]),
        )
        found = any(history.alike(call, planted.repair.calls[0]) for call in turns[-1].calls)
        repaired = found and not history.flaws(turns[-1])
        return {"turns": turns, "values": {"recovered": repaired, "repaired": repaired}, "note": planted.type.value}

    async def _drill(self, episode: Episode, index: int) -> Json:
        replay = Replay(episode, self._profile, self._recipe.agent.max_malformed)
        recorded = iter(replay.logged_turns())
        while replay.verdict is None:
            replay.play(await self._act(replay.messages, episode.tools, next(recorded, CLOSING), replay.failed))
        kind = "write" if replay.has_writes else "read"
        values = {f"{kind}_drills_{one}": replay.verdict == one for one in ("passed", "failed", "unknown")}
        return {"turns": tuple(replay.turns), "values": values, "note": replay.why}

    def summary(self, pieces: list[Played]) -> Json:
        moves = Counter(case.note for case in pieces if case.kind == "error" and case.values)
        tools = self._logs.manifest().stages["import"].counts["tools"]
        inferred = [name for name, tool in tools.items() if tool["inferred"]]
        return super().summary(pieces) | {"moves": dict(moves.most_common()), "inferred": inferred}
