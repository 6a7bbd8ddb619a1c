"""Bringing an episode to the point where the agent takes over: clean rounds, then planted mistakes."""

from dataclasses import replace

from mulligan.core.errors import MulliganError
from mulligan.core.history import rejected_calls
from mulligan.core.records import Call, Fault, Round, Setup, Strike
from mulligan.core.taxonomy import FaultType
from mulligan.envs.moves import Move
from mulligan.envs.synthetic import wording
from mulligan.envs.synthetic.diagnosis import diagnose
from mulligan.envs.synthetic.mistakes import MISTAKES, Site
from mulligan.envs.synthetic.progress import assess
from mulligan.envs.synthetic.reference import visible_rng
from mulligan.envs.synthetic.world import Layer
from mulligan.rollout.episode import MOST_ROUNDS, LiveEpisode


class Unstageable(Exception):
    """A set-up's mistakes cannot all be made in its task."""


def stage(setup: Setup) -> LiveEpisode:
    live = LiveEpisode(setup)
    for _ in range(setup.head_start):
        live.play_reference()
    waiting = [fault for fault in setup.faults if fault.type.planted]
    while waiting:
        for fault in waiting:
            if calls := MISTAKES[fault.type](_site(live, fault.step)):
                forgotten = [fault.step] if fault.type == FaultType.TOOLCALL_MISSING else []
                live.strikes += (Strike(round=len(live.rounds), fault=fault),)
                _plant(live, calls, frozenset(forgotten))
                for _ in range(fault.spread):
                    _plant(live, pressing_on(live, fault))
                waiting.remove(fault)
                break
        else:
            live.play_reference()
            if live.ending or len(live.rounds) > MOST_ROUNDS:
                raise Unstageable
    return live


def rewound(setup: Setup, rounds: tuple[Round, ...], layer: Layer | None) -> LiveEpisode:
    """An evaluated episode as it stood after these rounds, which include all the staged ones."""
    live = stage(setup)
    live.layer = layer
    for round_ in rounds[len(live.rounds) :]:
        live.play(round_.turn)
    if [round_.results for round_ in live.rounds] != [round_.results for round_ in rounds]:
        raise MulliganError(f"a stored trial was made in another version of {setup.workflow}; evaluate again")
    return live


def twin_of(staged: LiveEpisode) -> Setup:
    """The same task without faults, from a clean prefix as long as the staged one, but short of the answer."""
    return staged.setup.but(faults=(), head_start=min(len(staged.rounds), staged.world.task.min_rounds - 1))


def _site(live: LiveEpisode, step: str) -> Site:
    brief = live.view.brief
    return Site(brief, assess(brief, live.rounds), brief.workflow.step(step), visible_rng(brief, live.rounds, "plant"))


def _plant(live: LiveEpisode, calls: list[Call], dropped: frozenset[str] = frozenset()) -> None:
    if not calls:
        raise Unstageable
    # It opens as a sound turn would, so that its words do not mark it as the one with the mistake.
    words = replace(wording.opening(live.view.brief, live.rounds), intent=wording.intent(calls))
    live.play(live.view.write(Move(words, tuple(calls), dropped=dropped)), planted=True)
    brief = live.view.brief
    harmful = live.world.log.unwanted or assess(brief, live.rounds).lost
    if harmful or not diagnose(brief, live.rounds):
        raise Unstageable


def pressing_on(live: LiveEpisode, fault: Fault) -> list[Call]:
    """What an agent that has not noticed does next: feed made-up values downstream, or send the bad call again."""
    site = _site(live, fault.step)
    waiting = [s for s in site.brief.workflow.downstream(site.step) if s.id not in site.progress.due]
    if waiting and site.step.id not in site.progress.outputs:
        return [_site(live, waiting[0].id).guessed()]
    return rejected_calls(live.rounds[-1:])
