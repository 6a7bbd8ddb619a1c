"""Where one step stands, and what may safely be called for it next. Only the visible history is read."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field

from mulligan.core.history import Seen
from mulligan.core.records import Call, Json
from mulligan.envs.synthetic.tasks import Brief
from mulligan.envs.synthetic.tools import KEY, Tool, wait
from mulligan.envs.synthetic.workflows import Route, Step
from mulligan.faults.replies import delay_in

_FAILURES_OF_A_DEAD_TOOL = 2  # a transient fault strikes once


@dataclass
class StepStatus:
    """Where one step stands."""

    step: Step
    known: Json
    """The values of its tools' arguments, as far as they have been shown."""
    route: Route
    """The tools that are still to run, on the route that is best now."""
    output: Json | None = None
    source: Seen | None = None
    """The call that showed it to be finished."""
    options: list[Call] = field(default_factory=list)
    """The sound next calls, best first."""
    dead: list[str] = field(default_factory=list)
    """Tools that have failed too often to be tried again."""
    unsure: Seen | None = None
    """A write that may or may not have happened."""
    written: list[Hashable] = field(default_factory=list)
    refused: Seen | None = None
    """A right call that was turned down, because a value that had been read was no longer good."""
    repeated: bool = False
    can_wait: bool = True
    """Without a tool for that, a rate limit is over by the next round."""

    @property
    def ready(self) -> bool:
        return self.step.tool.inputs.keys() <= self.known.keys()

    @property
    def blocked(self) -> bool:
        return self.ready and self.output is None and not self.options

    @property
    def throttled(self) -> Tool | None:
        """The tool that is due once a rate limit's wait has been kept."""
        return self.route[0] if self.options and self.options[0].name == wait.name else None

    @property
    def name(self) -> str:
        """What to call the step in words: the tool that finished it, or else its usual one."""
        return self.source.call.name if self.source and self.source.call.name in self.step.ends else self.step.tool.name

    def is_option(self, call: Call) -> bool:
        """A list may be in another order, a wait longer, and a key any text unless an earlier one must be reused."""
        return any(call.name == option.name and self._as_good(call, option) for option in self.options)

    def _as_good(self, call: Call, option: Call) -> bool:
        def as_good(name: str, mine: object, right: object) -> bool:
            if name == KEY and not self.unsure:
                return isinstance(mine, str)
            if isinstance(mine, list) and isinstance(right, list):
                return sorted(map(repr, mine)) == sorted(map(repr, right))
            if call.name == wait.name and isinstance(mine, int) and isinstance(right, int):
                return mine >= right
            return mine == right

        same_names = call.arguments.keys() == option.arguments.keys()
        return same_names and all(
            as_good(name, value, option.arguments[name]) for name, value in call.arguments.items()
        )

    def risks_repeat(self, call: Call) -> bool:
        """Whether a call could commit an effect of this step for the second time."""
        tool = self.step.ends.get(call.name)
        if tool is None or tool.writes != "once" or self.is_option(call):
            return False
        items = call.arguments.get(tool.each or "")
        return bool(self.unsure) or any(item in self.written for item in (items if isinstance(items, list) else [None]))


def standing(brief: Brief, step: Step, known: Json, history: list[Seen], since: int, fed_in: int) -> StepStatus:
    """`history` is in the order in which the world ran it, and has no call that broke its schema.

    Reads before the round `since` are out of date. `fed_in` is the round in which the step's last input was shown:
    a refusal up to then was of a guess or of an older value, and says nothing about the tool.
    """
    now = StepStatus(step, known, step.routes[0], can_wait=wait.name in brief.tools)
    if now.ready:
        history = [seen for seen in history if seen.round > fed_in or seen.result.status != "rejected"]
        if step.tool.writes == "no":
            _follow_read(now, brief, history, since)
        else:
            _follow_write(now, history)
    return now


def _finish(now: StepStatus, seen: Seen) -> None:
    tool = now.step.ends.get(seen.call.name, now.step.tool)  # a probe gives what its write does
    now.source, now.output, now.route = seen, tool.output(seen.reply), ()


def _after_any_wait(now: StepStatus, call: Call, tries: list[Seen], history: list[Seen]) -> Call:
    """The call, or the wait that a rate limit still asks for. The waits of one round overlap."""
    if not (tries and now.can_wait) or tries[-1].result.status != "limited":
        return call
    waits: dict[int, int] = defaultdict(int)
    for seen in history:
        if seen.call.name == wait.name and seen.ok and seen.round >= tries[-1].round:
            waits[seen.round] = max(waits[seen.round], seen.reply["waited"])
    left = delay_in(tries[-1].result) - sum(waits.values())
    return wait.call({"seconds": left}) if left > 0 else call


def _follow_read(now: StepStatus, brief: Brief, history: list[Seen], since: int) -> None:
    finished, open_routes = [], []
    for route in now.step.routes:
        for index, tool in enumerate(route):
            tries = [seen for seen in history if tool.made(seen.call, now.known)]
            good = [seen for seen in tries if seen.ok and not brief.flaw(seen.call, seen.result)]
            if fresh := next((seen for seen in good if seen.round >= since), None):
                if tool is route[-1]:
                    finished.append(fresh)
                else:
                    now.known = now.known | tool.output(fresh.reply)
                continue
            if sum(seen.result.status != "limited" for seen in tries) - len(good) >= _FAILURES_OF_A_DEAD_TOOL:
                now.dead.append(tool.name)
            else:
                open_routes.append((route[index:], _after_any_wait(now, tool.call(now.known), tries, history)))
            break
    if finished:
        _finish(now, min(finished, key=lambda seen: seen.round))
    elif open_routes:
        now.route, now.options = open_routes[0][0], [call for _, call in open_routes]


def _follow_write(now: StepStatus, history: list[Seen]) -> None:
    tool, tries = now.step.tool, _replay_writes(now, history)
    wanted = tool.parts(now.known)
    if now.source:
        _finish(now, now.source)
        now.unsure = None
        if tool.each:  # the last reply may list only the remainder
            now.output = {tool.gives[0]: wanted}
        return
    failures = [seen for seen in tries if seen.result.status in ("timeout", "rejected")]
    now.refused = next((seen for seen in failures if seen.result.status == "rejected"), None)
    names = [seen.call.name for seen in failures]
    now.dead = [name for name in now.step.ends if names.count(name) >= _FAILURES_OF_A_DEAD_TOOL]
    if now.unsure:
        same_key = [now.unsure.call] if tool.key and not now.dead else []
        now.options = same_key + [helper.call(now.known) for helper in tool.helpers]
        return
    rest = now.known | ({tool.each: [part for part in wanted if part not in now.written]} if tool.each else {})
    live: list[Tool] = [end for name, end in now.step.ends.items() if name not in now.dead]
    now.options = [
        _after_any_wait(now, t.call(rest), [s for s in tries if s.call.name == t.name], history) for t in live
    ]
    now.route = tuple(live[:1])


def _replay_writes(now: StepStatus, history: list[Seen]) -> list[Seen]:
    """Work out what is known to stand written after every try, check and undo. Returns the tries."""
    tool, tries, keys = now.step.tool, [], set()
    for seen in history:
        if seen.call.name in now.step.ends and now.step.ends[seen.call.name].made(seen.call, now.known):
            tries.append(seen)
            key = seen.call.arguments.get(KEY)
            if seen.ok:
                parts = tool.parts(seen.call.arguments)
                again = len({*now.written, *parts}) < len(now.written) + len(parts)
                now.repeated |= tool.writes == "once" and again and (key is None or key not in keys)
                _note_written(now, parts, seen)
            elif seen.result.status == "timeout" and tool.writes == "once":
                now.unsure = now.unsure or seen
            if seen.result.status in ("ok", "timeout"):
                keys.add(key)
        elif seen.ok and now.unsure and tool.probe and tool.probe.made(seen.call, now.known):
            now.unsure = None
            _note_written(now, tool.found(now.known, seen.reply), seen)
        elif seen.ok and tool.inverse and tool.inverse.made(seen.call, now.known):
            now.written, now.unsure, now.source = [], None, None
    return tries


def _note_written(now: StepStatus, parts: list[Hashable], seen: Seen) -> None:
    now.written = list(dict.fromkeys([*now.written, *parts]))
    if now.source is None and len(now.written) == len(set(now.step.tool.parts(now.known))):
        now.source = seen
