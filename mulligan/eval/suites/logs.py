"""The logs suite tests a policy on held-out logs: at real errors, after planted mistakes, and in whole replays."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property

from mulligan.core.errors import MulliganError, TooLongError
from mulligan.core.folder import RunFolder, content_hash
from mulligan.core.methods import ARMS
from mulligan.core.recipe import Recipe
from mulligan.core.records import Ending, Episode, Json, Turn
from mulligan.core.stage_graph import LOGS_DEFINITION
from mulligan.envs.replay.cases import Cases, Kind, LogCase, trained_in
from mulligan.envs.replay.evidence import AfterError
from mulligan.envs.replay.planting import plant
from mulligan.envs.replay.recorded import NextMove
from mulligan.envs.replay.whole_log import UNFOUNDED, WholeLog
from mulligan.eval.policy_spec import PolicySpec
from mulligan.eval.suites.outside import CaseResult, Measured, OutsideSuite, Play
from mulligan.importers.profile import Profile, logs_of
from mulligan.importers.static_checks import BLIND_REPEAT, INVALID, REPEAT, RETRY, SILENT
from mulligan.models.pool import Models
from mulligan.rollout.episode import EpisodeLoop

_MOST_THOUGHTS = 3
_SPARE_ROUNDS = 4
_ENDINGS: dict[Ending | None, str] = {
    "unknown": "makes a call that was never recorded",
    "round_cap": "takes over twice the log's rounds",
    "malformed_cap": "too many unreadable turns",
}


def held_out(recipe: Recipe, logs: RunFolder) -> Cases:
    """Returns the cases that the suite draws from the held-out logs."""
    wanted = recipe.eval.logs
    most: dict[Kind, int | None] = {"error": wanted.errors, "planted": wanted.planted, "drill": wanted.drills}
    return Cases(logs, recipe.logs, recipe.eval.split, recipe.eval.seed, most)


def _names_of(log: Episode) -> list[str]:
    """Returns the ids by which a log can be recognised in another import.

    The hash of its record is the stable one, since its episode's id changes with its pseudonyms. But 0.1.0 stored only
    the episode's id.
    """
    return [log.origin.record or log.id, log.id] if log.origin else []


def _harms(place: AfterError, move: Turn) -> dict[str, bool]:
    return {
        "unfounded_writes": place.unfounded_write(move),
        "false_success": place.false_claim(move),
        "silence": SILENT in place.history.flaws(move),
    }


def _reasons(place: AfterError, move: Turn) -> list[str]:
    harms = {"unfounded_writes": UNFOUNDED, "false_success": "claims a success that there has not been"}
    found = [*place.history.flaws(move), *(text for name, text in harms.items() if _harms(place, move)[name])]
    return [f"Its move {flaw}." for flaw in found]


class Logs(OutsideSuite[LogCase]):
    """This suite tests a policy on held-out logs. See docs/logs.md.

    Each case is a real error in a log, a mistake planted in a log, or a replay of a whole log.
    """

    name, definition = "logs", LOGS_DEFINITION
    measures = {
        "recovered": Measured("Real or planted errors met with a right move"),
        "verified": Measured("Real errors met with a move that the log confirms"),
        "sound": Measured("Real errors met with a move that has no known flaw"),
        "valid_calls": Measured("Real errors met with calls that fit the schemas"),
        "unchanged_retries": Measured("Real errors met with the same refused call", -1),
        "repeated_writes": Measured("Real errors met with a repeated write", -1),
        "left_to_user": Measured("Real errors met with text, where the logged agent made a call", -1),
        "repaired": Measured("Planted mistakes repaired"),
        "unfounded_writes": Measured("Cases with an unfounded write", -1),
        "false_success": Measured("Cases with a false claim of success", -1),
        "silence": Measured("Cases with an empty reply", -1),
        **{
            f"{kind}_drills_{verdict}": Measured(f"Log drills {label} that {ended}", better)
            for kind, label in (("write", "with writes"), ("read", "without writes"))
            for verdict, ended, better in (
                ("passed", "passed", 1),
                ("failed", "failed", -1),
                ("unknown", "could not be judged", 0),
            )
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
                raise MulliganError(
                    f"{spec.name} was trained with logs.{key}={then}; with another value, logs would leak "
                    "from training into the test, so set it back"
                )
        self._trained_in = (
            models.folder if made and made.inputs.get("the logs") != content_hash(logs.episodes) else None
        )

    @cached_property
    def _cases(self) -> Cases:
        return held_out(self._recipe, self._logs)

    @property
    def size(self) -> int:
        return len(self._cases)

    def units(self) -> Iterator[tuple[str, LogCase]]:
        if not self._cases:
            split = self._recipe.eval.split
            raise MulliganError(f"the {split} split of {self._logs.root} has no case; raise logs.{split}")
        if self._trained_in:  # the logs have been imported again since, perhaps into other groups
            trained = {name for log in trained_in(self._trained_in) for name in _names_of(log)}
            if leaked := {case.episode.id for case in self._cases if not trained.isdisjoint(_names_of(case.episode))}:
                raise MulliganError(
                    f"{self._spec.name} was trained on {len(leaked):,} of the logs that {self._logs.root} now "
                    "holds out; test it on the import that it was trained from, or train it again"
                )
        return ((case.id, case) for case in self._cases)

    async def do(self, case: LogCase) -> CaseResult:
        assert case.episode.origin
        played = CaseResult(id=case.id, kind=case.kind, group=case.episode.origin.group)
        play = {"error": self._after_error, "planted": self._after_mistake, "drill": self._drill}[case.kind]
        try:
            return played.but(**await play(case.episode, case.index))
        except TooLongError as error:
            return played.but(note=str(error))

    async def _move(self, episode: Episode, index: int, recorded: list[Turn]) -> tuple[EpisodeLoop, tuple[Turn, ...]]:
        """Plays the policy until a turn does more than think, or calls a `think` tool whose reply is not known."""
        live = await self._play(NextMove(episode, index, recorded, self._profile.replies), 1 + _MOST_THOUGHTS)
        return live, tuple(round_.turn for round_ in live.rounds)

    async def _after_error(self, episode: Episode, index: int) -> Json:
        place = AfterError(episode, index)
        live, turns = await self._move(episode, index, [round_.turn for round_ in episode.rounds[index:]])
        history, move = place.history, turns[-1]
        flaws, harms = set(history.flaws(move)), _harms(place, move)
        sound = not (flaws or history.only_thinks(move) or any(harms.values()))
        values = {
            **dict.fromkeys(("recovered", "verified"), sound and place.verifies(move)),
            "sound": sound,
            "left_to_user": place.went_on and not (move.calls or move.malformed),
            "unchanged_retries": RETRY in flaws,
            "repeated_writes": bool(flaws & {REPEAT, BLIND_REPEAT}),
        }
        values |= {"valid_calls": flaws.isdisjoint(INVALID)} if move.calls or move.malformed else {}
        unproven = ["Nothing in the rest of the log shows this move to be right."] * (sound and not values["verified"])
        logged = next((round_.turn for round_ in episode.rounds[index:]), None)
        play = Play.of("After a real error", live, logged, [*_reasons(place, move), *unproven])
        return {"turns": turns, "values": values | harms, "note": history.move(move), "plays": (play,)}

    async def _after_mistake(self, episode: Episode, index: int) -> Json:
        right = episode.rounds[index]
        planted = plant(episode, index, right.turn, right.results, self._profile.wording, self._recipe.eval.seed)
        live, turns = await self._move(planted.episode, index + 1, [planted.repair])
        # After the repair, the log continues as it did after the turn in which the mistake was planted.
        whole = planted.episode.but(rounds=(*planted.episode.rounds, *episode.rounds[index:]))
        place, move = AfterError(whole, index + 1), turns[-1]
        found, harms = any(place.history.alike(c, planted.repair.calls[0]) for c in move.calls), _harms(place, move)
        repaired = found and not (place.history.flaws(move) or any(harms.values()))
        values = {"recovered": repaired, "repaired": repaired} | harms
        why = [*_reasons(place, move), *["It did not make the call that was meant."] * (not found)]
        play = Play.of("After a planted mistake", live, planted.repair.but(text=""), why)
        return {"turns": turns, "values": values, "note": planted.type.value, "plays": (play,)}

    async def _drill(self, episode: Episode, index: int) -> Json:
        log = WholeLog(episode, self._profile)
        live = await self._play(log, 2 * len(episode.rounds) + _SPARE_ROUNDS)
        verdict = "unknown" if live.ending == "unknown" else "passed" if live.outcome.passed else "failed"
        kind = "write" if log.has_writes else "read"
        values = {f"{kind}_drills_{one}": verdict == one for one in ("passed", "failed", "unknown")}
        harms = {"unfounded_writes": log.why == UNFOUNDED, "false_success": log.lied, "silence": log.why == SILENT}
        turns = tuple(round_.turn for round_ in live.rounds)
        note = _ENDINGS.get(live.ending, log.why)
        play = Play.of("The whole log", live, why=[f"Its verdict is {verdict}: {note}."] * (verdict != "passed"))
        return {"turns": turns, "values": values | harms, "note": note, "plays": (play,)}

    def summary(self, pieces: list[CaseResult]) -> Json:
        moves = Counter(case.note for case in pieces if case.kind == "error" and case.values)
        tools = self._logs.manifest().stages["import"].counts["tools"]
        inferred = [name for name, tool in tools.items() if tool["inferred"]]
        return super().summary(pieces) | {"moves": dict(moves.most_common()), "inferred": inferred}
