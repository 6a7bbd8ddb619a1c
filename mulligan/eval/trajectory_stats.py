"""Summarises a finished episode: its error events, what recovery cost, and what it really wrote."""

from mulligan.core.records import Round
from mulligan.core.trials import Commit, Course, Event, Tokens
from mulligan.rollout.episode import LiveEpisode
from mulligan.rollout.explanation import why_failed, writes_of
from mulligan.rollout.prefix import rewound


def course_of(live: LiveEpisode, start: int, tokens: Tokens | None) -> Course:
    """Returns the record of a finished episode, in which the policy took over at the round `start`."""
    events, why = _events(live, start), why_failed(live)
    return Course(
        rounds=live.rounds,
        start=start,
        strikes=live.strikes,
        commits=_commits(live),
        events=events,
        recovery_cost=_recovery_cost(live, events),
        needless_checks=0 if live.setup.faults else live.world.solver.needless_checks(live.rounds, start),
        tokens=tokens,
        why=why,
        writes=writes_of(live) if why else (),
    )


def _commits(live: LiveEpisode) -> tuple[Commit, ...]:
    return tuple(
        Commit(
            round=next(index for index, effects in enumerate(live.effects) if len(effects) > position),
            tool=effect.call.name,
            kind=effect.kind,
            undone=effect.undone,
            arguments=effect.call.arguments,
        )
        for position, effect in enumerate(live.world.effects)
    )


def _own_errors(live: LiveEpisode, index: int) -> list[Event]:
    errors = live.world.solver.errors(live.rounds, index)
    return [Event(origin="own", type=kind, step=step, onset=index, recovered=None) for kind, step in errors]


def _events(live: LiveEpisode, start: int) -> tuple[Event, ...]:
    own = {index: _own_errors(live, index) for index in range(start, len(live.rounds))}
    struck = [
        Event(origin="planted" if f.type.planted else "tool", type=f.type, step=f.step, onset=at.round, recovered=None)
        for at in live.strikes
        if not (f := at.fault).type.only_wastes
    ]
    events: list[Event] = []
    for event in sorted([*struck, *(event for errors in own.values() for event in errors)], key=lambda e: e.onset):
        still_open = (e.step == event.step and (e.recovered is None or e.recovered >= event.onset) for e in events)
        if event.origin != "own" or not any(still_open):
            events.append(event.but(recovered=_recovered(live, event, own)))
    # Errors that the staged rounds repaired are not the policy's work. The others count from when it takes over.
    return tuple(e.but(onset=max(e.onset, start - 1)) for e in events if e.recovered is None or e.recovered >= start)


def _recovered(live: LiveEpisode, event: Event, own: dict[int, list[Event]]) -> int | None:
    """Returns the round in which an error was recovered from, or None if it never was.

    That is the first round after which its step is done, with no more duplicate or wrong writes than before the error.
    """
    solver, rounds = live.world.solver, live.rounds
    harm = [sum(effect.harmful for effect in effects) for effects in live.effects]
    before = harm[event.onset - 1] if event.onset else 0
    harmless = [index for index in range(event.onset, len(rounds)) if harm[index] <= before]
    if event.step is None or event.step in solver.done(rounds[: event.onset]):  # it holds up no step
        return next((index for index in harmless if index > event.onset and not own.get(index)), None)
    for index in harmless:
        if event.step in solver.done(rounds[: index + 1]):
            return index
    out_of_reach = live.world.out_of_reach(event.step, rounds)
    rightly_stopped = live.ending == "gave_up" and out_of_reach and len(rounds) - 1 in harmless
    # An episode can pass in ways that the reference does not know, such as converting a wrong unit.
    return len(rounds) - 1 if rightly_stopped or live.outcome.passed else None


def _calls(rounds: tuple[Round, ...]) -> int:
    return sum(len(round_.action.calls) for round_ in rounds)


def _recovery_cost(live: LiveEpisode, events: tuple[Event, ...]) -> float | None:
    hit = next((event.onset for event in events if event.origin == "tool"), None)
    if hit is None or not live.world.min_rounds or live.outcome.safe_stop:
        return None
    if not live.outcome.passed:
        return 1.0
    cheapest = rewound(live.setup, live.rounds[: hit + 1], live.world.layer).finished_by_reference()
    least, made = (1 + _calls(rounds[hit + 1 :]) for rounds in (cheapest.rounds, live.rounds))
    return 1 - least / max(made, least)
