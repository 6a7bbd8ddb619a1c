"""Makes a task from the plays of one request: finds the plays that agree, and keeps their sound routes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from mulligan.core.history import seen_calls
from mulligan.core.records import Record
from mulligan.engine.environment import Task
from mulligan.engine.listed_tasks import ListedTasks
from mulligan.engine.snapshots import GONE, NewRow, Path
from mulligan.engine.states import StateNode
from mulligan.rollout.finding.cutting import CutRoute, Cutter
from mulligan.rollout.finding.plays import Play, same_states
from mulligan.rollout.finding.reads import WantedReads

T = TypeVar("T")
_LONGEST = 300


class LeftOut(Record):
    """The reason why a request or a log gave no task. Many share a `reason`, and `detail` is particular to this one."""

    id: str
    reason: str
    detail: str = ""


@dataclass
class NoTask(Exception):
    """Raised with the reason and the detail of a `LeftOut`."""

    reason: str
    detail: str = ""

    def about(self, name: str) -> LeftOut:
        return LeftOut(id=name, reason=self.reason, detail=self.detail)


@dataclass(frozen=True)
class Found:
    """A sound task, the route that is its `calls`, and how many plays left the same states."""

    task: Task
    route: CutRoute
    agreeing: int


def brief(text: str) -> str:
    """Returns the text on one line, shortened with an ellipsis if it is long."""
    line = " ".join(text.split())
    return line if len(line) <= _LONGEST else f"{line[:_LONGEST]}..."


def _groups(items: Sequence[T], alike: Callable[[T, T], bool]) -> list[list[T]]:
    """Groups the items that are alike, and returns the largest group first."""
    groups: list[list[T]] = []
    for item in items:
        if group := next((group for group in groups if alike(group[0], item)), None):
            group.append(item)
        else:
            groups.append([item])
    return sorted(groups, key=len, reverse=True)


def agreeing(plays: Sequence[Play], total: int, what: str) -> list[Play]:
    """Returns the plays that leave the same state after each user turn.

    Raises NoTask unless they are more than half of `total`.
    """
    groups = _groups(plays, lambda one, other: same_states(one.route.goals, other.route.goals))
    if 2 * len(groups[0]) > total:
        return groups[0]
    if len(groups) == 1:
        raise NoTask(f"Too few {what} came to an end", f"{len(plays)} of {total} did.")
    one, other = next(
        pair
        for pair in zip(groups[0][0].route.goals, groups[1][0].route.goals, strict=True)
        if not same_states(pair[:1], pair[1:])
    )
    sides = (
        "; ".join(changes_of(a, b)) or ("nothing else changes" if a.state else "nothing changes")
        for a, b in ((one, other), (other, one))
    )
    raise NoTask(
        f"Its {what} end in different states. If they differ only in free text, name that field in `ignore`",
        "At most {} of {} agree. In one, {}. In another, {}.".format(len(groups[0]), total, *map(brief, sides)),
    )


def without_quitters(plays: Sequence[Play], total: int) -> list[Play]:
    """Returns the plays that did not give up. Raises NoTask if giving up leaves no majority of `total`."""
    quitters = [play for play in plays if play.gave_up]
    if quitters and 2 * (len(plays) - len(quitters)) <= total:
        last = seen_calls(quitters[0].rounds)[-1]
        raise NoTask(
            "Too many plays gave up after an error. Try a stronger --policy, or write the calls into the task file",
            f"{len(quitters)} of {total} did. In one, {brief(str(last.call))} gave: {brief(last.result.text)}",
        )
    return [play for play in plays if play not in quitters]


def changes_of(node: StateNode, other: StateNode) -> list[str]:
    """Describes in words each change that one state has and another lacks."""
    return sorted(_told(change.path, change.value) for change in node.state - other.state)


def _told(path: Path, value: str) -> str:
    added = bool(path) and isinstance(path[-1], NewRow)
    keys = (f"[{key}]" if isinstance(key, int) else f".{key}" for key in (path[:-1] if added else path))
    where = "".join(keys).lstrip(".") or "the state"
    return f"{where} is removed" if value == GONE else f"{where} {'gets' if added else 'becomes'} {value}"


def task_from(plays: Sequence[Play], request: Task, tasks: ListedTasks) -> Found:
    """Returns the request with the commonest route of these plays as its calls, and the others as alternatives.

    The plays must have passed the check, or else agree. Raises NoTask if no route makes a sound task.
    """
    wanted = [WantedReads(plays, turn) for turn in range(len(request.user))]
    lacking = {play: sum(turn.lacking(play) for turn in wanted) for play in plays}
    cut = [Cutter(play, wanted).cut() for play in plays if lacking[play] == min(lacking.values())]
    cut.sort(key=lambda route: (len(route.unchecked), route.tools.total()))
    # A check may accept several ends. Nothing vouches for the states before the last, so those must be the usual ones.
    usual = _groups(cut, lambda one, other: same_states(one.goals[:-1], other.goals[:-1]))[0]
    kept: list[CutRoute] = []
    unsound: list[str] = []
    for route, *_ in _groups(usual, lambda one, other: one.tools == other.tools):
        if any(route.tools <= other.tools or route.tools >= other.tools for other in kept):
            continue  # it is no other way, but the same with more or less
        if why := tasks.why_unsound_as(request.but(calls=route.calls)):
            unsound.append(why)
        else:
            kept.append(route)
    if not kept:
        raise NoTask("The calls that were found make no sound task", f"{unsound[0][0].upper()}{unsound[0][1:]}.")
    task = request.but(calls=kept[0].calls, alternatives=tuple(route.calls for route in kept[1:]))
    return Found(task, kept[0], len(plays))


def note_on(found: Found, origin: str) -> list[str]:
    """Returns the lines of a task's note: where the task is from, what its calls change, and what the agent said."""
    route, note = found.route, [origin]
    for turn, (before, after) in enumerate(zip([route.play.root, *route.goals], route.goals, strict=False), 1):
        when = f"After line {turn}" if len(route.goals) > 1 else "After its calls"
        note += [f"{when}, {brief(change)}" for change in changes_of(after, before)]
    if not route.writes:
        note.append("Its calls change nothing.")
    note += [f"The check passes without {brief(str(call))}, so that write was cut." for call in route.unchecked]
    for round_ in route.play.rounds:
        if round_.user and round_.user.text not in found.task.user:
            note.append(f"The agent said: {brief(round_.action.said)}")
            note.append(f"The user replied: {brief(round_.user.text)}")
    return [*note, f"The agent's last words: {brief(route.play.rounds[-1].action.said) or '(none)'}"]
