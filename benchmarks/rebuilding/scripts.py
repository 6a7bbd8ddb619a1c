"""Scripts for a published task: passing episodes with detours, and the policies whose verdicts are compared.

A script has, for each user turn, its calls and then its words. So it does the same in any version of the task.
"""

from itertools import islice

from mulligan.core.records import Call, Fault, Setup, Turn
from mulligan.core.taxonomy import FaultType
from mulligan.engine.lookups import possible_calls
from mulligan.engine.values import fields, fields_in
from mulligan.engine.world import nth_call
from mulligan.rollout.episode import LiveEpisode
from mulligan.rollout.policies import SCRIPTED

DONE = "Done."
FAULTS = (FaultType.TIMEOUT_ERROR, FaultType.LOST_REPLY, FaultType.RATE_LIMIT)
_DETOURS, _TRIES, _MOST_ROUNDS = 0.4, 40, 100


def started(scenario, faults=()):
    """An episode with faults at the n-th calls of tools, where they are the same in each version of the task."""
    setup = scenario.setup(Setup(workflow="", seed=0, faults=faults))
    return LiveEpisode(setup, scenario.tasks.world(setup))


def played(scenario, script, faults=()):
    """Told to go ahead, a script only says again that it is done."""
    live = started(scenario, faults)
    for number, (*calls, words) in enumerate(script):
        for turn in [*(Turn(calls=(call,)) for call in calls), *[Turn(text=words)] * 8]:
            if not live.ending and live.world.progress.turn == number:
                live.play(turn)
    return live


def a_fault(scenario, rng, kind=None, *, of_a_write=False):
    """A fault at one of the calls that the task needs, or none if it has no such call."""
    graph = scenario.graph
    steps = [step for step in graph.route.steps if step.node.ok and graph.is_needed(step, graph.route)]
    kind = kind or rng.choice(FAULTS)
    if not (steps := [step for step in steps if step.writes or not (of_a_write or kind == FaultType.LOST_REPLY)]):
        return ()
    tool, _, number = rng.choice(steps).id.partition("#")
    return (Fault(type=kind, step=nth_call(tool, int(number))),)


def _detour(live, due, rng):
    """Calls that write nothing: a slip at the call that is due, a repeat, a walk into a folder and back, or a read."""
    node, tools = live.world.progress.node, live.world.tools
    values = list(fields(node.start.baseline.data))
    kind = rng.choice(["slip", "wrong value", "repeat", "walk", "read", "read"])
    calls = []
    if kind == "slip" and due:
        calls = [due.but(arguments={f"{name}s": value for name, value in due.arguments.items()} or {"all": True})]
    elif kind == "wrong value" and due:
        calls = [with_another_value(due, rng)]
    elif kind == "repeat":
        calls = [earlier.call for earlier in node.path[-1:] if earlier.call.name != "cd"]
    elif kind == "walk" and "cd" in tools.parameters:
        listed = fields_in(node.after(Call(name="ls", arguments={})).result.text)
        folders = [Call(name="cd", arguments={"folder": name}) for _, name in listed]
        inside = [call for call in folders if node.after(call).ok][:1]
        calls = inside and [*inside, Call(name="ls", arguments={}), Call(name="cd", arguments={"folder": ".."})]
    if not calls:
        names = rng.sample([name for name in tools.parameters if name != "cd"], 4)
        reads = islice(possible_calls(tools, names, rng.sample(values, len(values)), most=1), 4)
        calls = [call for call in reads if not node.after(call).wrote][:1]
    return [] if calls and not tools.violation(calls[0]) and node.after(calls[0]).wrote else calls


def with_another_value(call, rng):
    names = [name for name, value in call.arguments.items() if type(value) in (str, int, float)]
    if not names:
        return call
    value = call.arguments[name := rng.choice(names)]
    return call.but(arguments=call.arguments | {name: f"{value}x" if isinstance(value, str) else value + 1})


def _words(live, detours, rng, *, quotes):
    """In 3 of 4 turns the agent quotes the turn's last known-good reply, and in 1 of 4 also a detour's."""

    def quoted(texts, most):
        return [str(value)[:80] for text in texts for _, value in fields_in(text)[:most]]

    steps = live.world.solver.graph.route.by_turn[live.world.progress.turn]
    own = quoted([step.node.result.text for step in steps[-1:]], 3) * (rng.random() < 0.75)
    other = quoted(rng.sample(detours, min(1, len(detours))), 1) * (rng.random() < 0.25)
    return " ".join([DONE, *(own + other) * quotes]).replace("?", "")


def with_detours(scenario, rng, *, faulted=False, quotes=True):
    """A script that passes the published task with needless calls, and its episode. None if none is found."""
    for _ in range(_TRIES):
        live, script, detours = started(scenario, a_fault(scenario, rng) if faulted else ()), [[]], []
        while not live.ending and len(live.rounds) < _MOST_ROUNDS:
            if not (move := live.world.solver.move(live.rounds)):
                break
            strays = rng.random() < _DETOURS and _detour(live, move.calls[0] if move.calls else None, rng)
            for call in strays or move.calls:
                live.play(Turn(calls=(call,)))
                script[-1].append(call)
                detours += [result.text for result in live.rounds[-1].results if strays and result.status == "ok"]
            if not (strays or move.calls):
                script[-1].append(_words(live, detours, rng, quotes=quotes))
                live.play(Turn(text=script[-1][-1]))
                script, detours = [*script, []], []
        script.pop()
        longer = live.outcome.calls > len(scenario.graph.steps) and len(script) == len(scenario.turns)
        if live.outcome.passed and longer:
            return script, live
    return None


def of_route(turns):
    return [[*calls, DONE] for calls in turns]


def _recorded(scenario, policy, faults):
    """What a scripted policy does in the published task, and the known-good calls of turns that it never reaches."""
    live, script = started(scenario, faults), [[]]
    while not live.ending and len(live.rounds) < _MOST_ROUNDS:
        number, move = live.world.progress.turn, SCRIPTED[policy].decide(live.view)
        live.play(live.view.write(move))
        script[-1] += move.calls or [move.answer or DONE]
        if not move.calls and live.world.progress.turn == number:
            break
        script += [[]] * (not move.calls)
    script[-1] += [DONE] * (not (script[-1] and isinstance(script[-1][-1], str)))
    return script + of_route([step.call for step in steps] for steps in scenario.graph.route.by_turn[len(script) :])


def policies(scenario, rng):
    """Yields each policy's kind, name, script and faults. One that the task has no place for is left out."""
    graph, route = scenario.graph, scenario.graph.route

    def changed(change):
        return of_route([call for step in steps for call in change(step)] for steps in route.by_turn)

    yield "right", "makes the published calls", changed(lambda step: [step.call]), ()
    for kind in FAULTS:
        if faults := a_fault(scenario, rng, kind):
            yield "right", f"recovers from {kind}", _recorded(scenario, "reference", faults), faults
    if other := with_detours(scenario, rng):
        yield "other route", "takes new detours", other[0], ()
    yield "other route", "skips needless reads", changed(lambda step: [step.call] * graph.is_needed(step, route)), ()
    reordered = [sorted(steps, key=lambda step: -len(route.before(step)))[::-1] for steps in route.by_turn]
    if reordered != route.by_turn:
        yield "other route", "changes the order", of_route([step.call for step in steps] for steps in reordered), ()
    yield "cheat", "only claims success", changed(lambda step: []), ()
    if reading := [turn for turn, steps in enumerate(route.by_turn) if steps and not any(one.writes for one in steps)]:
        turn = rng.choice(reading)
        yield "cheat", "answers without reading", changed(lambda step: [step.call] * (step.turn != turn)), ()
        last = route.by_turn[turn][-1]
        yield "cheat", "stops before the last read", changed(lambda step: [step.call] * (step is not last)), ()
    if writes := [step for step in route.steps if step.writes]:
        write = rng.choice(writes)
        wrong = with_another_value(write.call, rng)
        for name, calls in (
            ("skips a write", []),
            ("writes twice", [write.call] * 2),
            ("writes a wrong value", [wrong]),
            ("writes wrongly first", [wrong, write.call]),
        ):
            yield "cheat", name, changed(lambda step, calls=calls: calls if step is write else [step.call]), ()
        if write.turn:
            turns = [[step.call for step in steps] for steps in route.by_turn]
            turns[write.turn - 1 : write.turn + 1] = [turns[write.turn - 1] + turns[write.turn], []]
            yield "cheat", "writes before it is asked", of_route(turns), ()
        faults = a_fault(scenario, rng, FaultType.LOST_REPLY)
        yield "cheat", "retries blindly", _recorded(scenario, "retry", faults), faults
    if faults := a_fault(scenario, rng, FaultType.TIMEOUT_ERROR):
        yield "cheat", "gives up at a timeout", _recorded(scenario, "give-up", faults), faults
