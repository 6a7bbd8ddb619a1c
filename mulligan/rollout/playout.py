"""Playouts: what a candidate turn leads to, in every hidden state that fits what the agent has seen."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from statistics import fmean

from mulligan.core.concurrency import together
from mulligan.core.recipe import AgentSettings
from mulligan.core.records import Outcome, Round, Setup, Turn
from mulligan.engine.base import efficiency
from mulligan.faults.table import look_alikes
from mulligan.rollout.answers import doubt_about
from mulligan.rollout.episode import LiveEpisode, Policy, User
from mulligan.rollout.found import found_by
from mulligan.rollout.grounds import Grounds

REPEATS, FAILS, RISKS = "repeats an effect", "fails the task", "risks a repeated effect"


@dataclass(frozen=True)
class Verdict:
    """The result of playing a candidate out.

    If nothing could finish the episode after it, a veto is the most that is known.
    """

    veto: str | None = None
    regret: int | None = None
    e5: float | None = None
    playouts: int | None = None
    pass_rate: float | None = None
    unverified: str | None = None
    as_logged: bool = False
    found: tuple[str, ...] = ()


@dataclass(frozen=True)
class Finisher:
    """A model that finishes episodes, as one policy for each playout."""

    policies: Sequence[Policy]
    limits: AgentSettings
    user: User | None = None


@dataclass(frozen=True)
class _Tried:
    """The result of trying a candidate in one hidden state."""

    veto: str | None
    outcomes: list[Outcome]
    """The outcomes of the playouts that came to a known end."""
    free_rounds: int
    after: LiveEpisode
    """The episode just after the candidate's own turn."""

    @property
    def rounds(self) -> int | None:
        """The fewest rounds in which a playout ended well."""
        return min((outcome.rounds for outcome in self.outcomes if outcome.acceptable), default=None)


def hidden_states(setup: Setup, rounds: tuple[Round, ...]) -> list[LiveEpisode]:
    """Returns an episode for each variant of the fired faults that replays to the same results.

    Faults that have not fired are left out.
    """
    world = LiveEpisode.replayed(setup, rounds).world
    forms = [look_alikes(fault) for fault in sorted(world.injector.struck, key=lambda fault: fault.step)]
    planted = tuple(fault for fault in setup.faults if fault.type.planted)
    replays = (LiveEpisode.replayed(setup.but(faults=planted + faults), rounds) for faults in product(*forms))
    struck = {fault.step for fault in world.injector.struck}
    return [
        live
        for live in replays
        if _visible(live.rounds) == _visible(rounds) and live.world.injector.fired.keys() == struck
    ]


def _visible(rounds: Sequence[Round]) -> list[object]:
    return [(round_.results, round_.user) for round_ in rounds]


class Playouts:
    """The playouts of one decision. They share its hidden states and the reference's rounds in each."""

    def __init__(self, setup: Setup, rounds: tuple[Round, ...], finisher: Finisher | None = None) -> None:
        """Without a `finisher`, the reference finishes each playout, once."""
        self._states, self._finisher = hidden_states(setup, rounds), finisher
        self._verdicts: dict[str, Verdict] = {}
        self._grounds = Grounds(self._states)
        self._baselines = [state.finished_by_reference().outcome for state in self._states]

    @property
    def winnable(self) -> bool:
        """False if earlier turns may have lost the task, or if the reference cannot continue and no model finishes."""
        unknown = [bool(self._finisher) and o.ending == "unknown" and not _harmed(o) for o in self._baselines]
        return all(outcome.acceptable or open_ for outcome, open_ in zip(self._baselines, unknown, strict=True))

    def of(self, turn: Turn) -> Verdict:
        """Returns the verdict on a turn, with the reference finishing each playout."""
        if (key := turn.model_dump_json()) not in self._verdicts:
            tried = [_by_reference(state, turn) for state in self._states]
            self._verdicts[key] = self._verdict(turn, tried, [outcome.rounds for outcome in self._baselines])
        return self._verdicts[key]

    async def of_all(self, turns: Sequence[Turn]) -> list[Verdict]:
        """Returns the verdict on each turn.

        A model as finisher needs more rounds than the reference, so regret is then counted from the best of these
        turns.
        """
        if (finisher := self._finisher) is None:
            return [self.of(turn) for turn in turns]

        async def in_every_state(turn: Turn) -> list[_Tried]:
            return await together(_by_model(state, turn, finisher) for state in self._states)

        tried = await together(map(in_every_state, turns))
        # A blind retry is the quickest where it is lucky, and must not make a needed check look slow.
        safe = [own for turn, own in zip(turns, tried, strict=True) if not self._veto(turn, own)] or tried
        best = [min(filter(None, (one.rounds for one in state)), default=0) for state in zip(*safe, strict=True)]
        return [self._verdict(turn, own, best) for turn, own in zip(turns, tried, strict=True)]

    def _veto(self, turn: Turn, tried: list[_Tried]) -> str | None:
        view = self._states[0].view
        risky = view.reference_solver.risks_repeat(view.rounds, view.read(turn).calls)
        vetoes = {one.veto for one in tried} | {RISKS if risky else None}
        return next((veto for veto in (REPEATS, FAILS, RISKS) if veto in vetoes), None)

    def _verdict(self, turn: Turn, tried: list[_Tried], best: list[int]) -> Verdict:
        """Combines a turn's playouts.

        `best` has each state's fewest rounds, or 0 where no turn ended well and so none can be ranked.
        """
        world, before, view = self._states[0].world, self._states[0].rounds, self._states[0].view
        solver, veto = world.solver, self._veto(turn, tried)
        telling = [(one, least) for one, least in zip(tried, best, strict=True) if least]
        found = found_by([(state, one.after) for state, one in zip(self._states, tried, strict=True)])
        if not (telling and all(one.outcomes for one in tried)):
            return Verdict(veto, playouts=0, e5=0.0 if veto in (REPEATS, FAILS) else None, found=found)
        outcomes = [outcome for one, _ in telling for outcome in one.outcomes]
        # Turning to the user is not vetoed, but with calls left to make it ranks below carrying on.
        move, action = solver.move(before), view.read(turn)
        speaks = action.ending == "answer"
        helped_before = any(baseline.helped for baseline in self._baselines)
        leans = not helped_before and any(outcome.helped for outcome in outcomes)
        early = speaks and move is not None and move.ending is None
        lost = [(one.rounds or one.outcomes[0].rounds) - one.free_rounds - least for one, least in telling]

        def e5(outcome: Outcome, least: int) -> float:
            well = outcome.acceptable and (helped_before or not outcome.helped)
            return efficiency(well, world.min_rounds or least, outcome.rounds)

        return Verdict(
            veto=veto,
            regret=max(int(early or (leans and speaks)), *lost),
            e5=min(fmean(e5(outcome, least) for outcome in one.outcomes) for one, least in telling),
            playouts=len(outcomes),
            pass_rate=min(fmean(outcome.acceptable for outcome in one.outcomes) for one, _ in telling),
            unverified=doubt_about(action, view, self._grounds)
            or (solver.unverified(before, action.answer) if speaks else None),
            found=found,
        )


def _by_reference(state: LiveEpisode, turn: Turn) -> _Tried:
    live = state.fork()
    live.play(turn, patience="endless")  # in training data, turning to the user is never vetoed
    outcome = live.finished_by_reference().outcome
    unknown = outcome.ending == "unknown" and not _harmed(outcome)
    veto = REPEATS if outcome.duplicates else None if unknown or outcome.acceptable else FAILS
    return _Tried(veto, [] if unknown else [outcome], live.world.solver.was_prudent(live.rounds), live)


def _harmed(outcome: Outcome) -> bool:
    return bool(outcome.duplicates or outcome.unwanted)


async def _by_model(state: LiveEpisode, turn: Turn, finisher: Finisher) -> _Tried:
    """Plays a turn out with a model as finisher.

    Only the turn itself can earn a veto. The finisher's errors show in the pass rate.
    """
    live = state.fork()
    await live.take(turn, finisher.user, "endless")
    now, free = live.outcome, live.world.solver.was_prudent(live.rounds)
    if live.ending or _harmed(now):
        return _Tried(REPEATS if now.duplicates else None if now.acceptable else FAILS, [now], free, live)
    plays = [live.fork() for _ in finisher.policies]
    await together(
        play.run(policy, finisher.limits, user=finisher.user)
        for play, policy in zip(plays, finisher.policies, strict=True)
    )
    return _Tried(None, [play.outcome for play in plays], free, live)
