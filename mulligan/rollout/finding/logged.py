"""Turns a log into a play. Its calls are run again in the sandbox, which must give the logged replies."""

import re
from collections.abc import Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from itertools import product
from typing import Any

from mulligan.core.history import Seen, seen_calls
from mulligan.core.leaves import leaves, name_of
from mulligan.core.records import Call, Episode, Result, Round, Turn, UserReply
from mulligan.engine.environment import Task
from mulligan.engine.states import StateNode
from mulligan.engine.values import comparable, fields, has_digit, words, words_in
from mulligan.importers.files import unpacked
from mulligan.importers.logs import logged_round
from mulligan.importers.privacy.redaction import Redactor
from mulligan.rollout.finding.agreement import NoTask, brief
from mulligan.rollout.finding.plays import Play, same_states

_MOST_TIMEOUTS = 8
_VALUE = re.compile(r"\w(?:[\w.@+#$%&*!-]*\w)?")
"""Matches a word, an id, an address or a password."""
_SECRET = re.compile(r"secret_\d+")
"""Matches the placeholder with which an import replaces a credential."""
_WORKED = ("ok", "empty")
_MISFIT = "Its replies differ from the sandbox's"
_DUPLICATE = "It repeats a write that had timed out and gone through"


def conversation_of(log: Episode) -> tuple[list[str], list[int]]:
    """Returns the user's lines that the agent answered, and for each round the index of the line that it follows."""
    lines, waiting, turns = list[str](), list[str](), list[int]()
    for message in log.messages:
        if message["role"] == "user":
            waiting.append(message["content"])
        elif message["role"] == "assistant":
            lines, waiting = lines + ["\n".join(waiting)] * bool(waiting), []
            turns.append(max(len(lines) - 1, 0))
    return lines, turns


def ids_in(log: Episode) -> set[str]:
    """Returns the ids and numbers in a log's calls and replies, by which its starting state may be recognised."""
    made = [seen for seen in seen_calls(log.rounds) if seen.ok]
    found = (word for seen in made for word in (*words(seen.call.arguments), *words_in(seen.result.text)))
    return set(filter(has_digit, found))


def replayed(log: Episode, root: StateNode) -> Play:
    """Returns the log as a play of the task at `root`, without the calls that did not happen, or raises NoTask.

    A write that timed out may have happened or not. Both are tried, and the later replies decide. The log is left out
    if its replies fit both, or if it made that write twice.
    """
    assert log.origin
    roles = log.origin.roles
    task, (lines, turns) = root.start.task, conversation_of(log)
    if log.origin.redacted and len(lines) == len(task.user):
        log = _with_real_values(log, lines, task.user)
    turns, made = _turns_in(task, lines, turns), seen_calls(log.rounds)
    thinks = {name for name, role in roles.items() if role == "think" and name not in task.tool_names}
    made = [seen for seen in made if seen.call.name not in thinks and not _passed_over(seen, made, root)]
    timeouts = [seen for seen in made if seen.result.status == "timeout"]
    if len(timeouts) > _MOST_TIMEOUTS:
        raise NoTask(f"More than {_MOST_TIMEOUTS} of its calls timed out")
    opening = [*log.messages[: log.messages[0]["role"] == "system"], {"role": "user", "content": task.user[0]}]
    plays, misfits = list[Play](), list[tuple[int, NoTask]]()
    for happened in product((False, True), repeat=len(timeouts)):
        committed = [seen for seen, did in zip(timeouts, happened, strict=True) if did]
        nodes: dict[tuple[int, int], StateNode] = {}
        try:
            for place, node in _run(root, [one for one in made if one not in timeouts or one in committed], log):
                nodes[place] = node
        except NoTask as misfit:
            misfits.append((len(nodes), misfit))
        else:
            plays.append(Play(root, opening, _rounds(log, turns, task, nodes)))
    if not plays:  # the try that got furthest shows the real cause
        raise max(misfits, key=lambda misfit: (misfit[1].reason == _DUPLICATE, misfit[0]))[1]
    if not all(same_states(play.route.goals, plays[0].route.goals) for play in plays):
        raise NoTask("A write timed out, and nothing in the log shows whether it happened", str(timeouts[-1].call))
    return plays[0]


def _with_real_values(log: Episode, lines: Sequence[str], real_lines: Sequence[str]) -> Episode:
    """Returns the log with each pseudonym in the user's lines replaced by the request's own value."""
    real: dict[str, str] = {}
    for fake, true in zip(map(_VALUE.findall, lines), map(_VALUE.findall, real_lines), strict=True):
        for kind, start, end, true_start, true_end in SequenceMatcher(None, fake, true, autojunk=False).get_opcodes():
            if kind == "replace" and end - start == true_end - true_start:
                real |= zip(fake[start:end], true[true_start:true_end], strict=True)

    def restored(value: Any) -> Any:
        if isinstance(value, dict):
            return {restored(name): restored(item) for name, item in value.items()}
        if isinstance(value, list):
            return list(map(restored, value))
        if type(value) is int and real.get(str(value), "").isdecimal():
            return int(real[str(value)])
        return _VALUE.sub(lambda found: real.get(found[0], found[0]), value) if isinstance(value, str) else value

    def restored_round(round_: Round) -> Round:
        calls = tuple(call.but(arguments=restored(call.arguments)) for call in round_.action.calls)
        results = [one.but(text=restored(one.text)) for one in round_.results]
        return logged_round(Turn(text=restored(round_.turn.text), calls=calls), results)

    return log.but(rounds=tuple(map(restored_round, log.rounds)))


def _turns_in(task: Task, lines: Sequence[str], turns: Sequence[int]) -> list[int]:
    """Returns the task's user turn for each round of a log. A log may have extra lines, such as "Go ahead."."""
    own = list(range(len(lines))) if len(lines) == len(task.user) else [0]
    for line in lines[len(own) :]:
        own.append(own[-1] + (task.user[own[-1] + 1 : own[-1] + 2] == (line,)))
    if own[-1] != len(task.user) - 1:
        raise NoTask("The user's lines in it cannot be matched with those of the request that it names", task.id)
    return [own[turn] for turn in turns]


def _passed_over(seen: Seen, made: Sequence[Seen], root: StateNode) -> bool:
    """Returns whether a call's failure says nothing of the task: a rate limit, a bad call, or a passing error."""
    if seen.result.status != "rejected":
        return seen.result.status == "limited"
    worked_later = any(later.ok and later.call == seen.call for later in made if later.round > seen.round)
    return worked_later or bool(root.start.tools.violation(seen.call))


def _run(root: StateNode, made: Sequence[Seen], log: Episode) -> Iterator[tuple[tuple[int, int], StateNode]]:
    """Yields each call's place in the log and the state after it. Raises NoTask at the first reply that differs."""
    node, tools, lost, credentials = root, root.start.tools, set[str](), dict[str, str]()
    for seen in made:
        if seen.result.status == "unlogged":
            raise NoTask("The result of one of its calls was not logged", brief(str(seen.call)))
        if broken := tools.violation(seen.call):
            raise NoTask("One of its calls does not fit the sandbox's tools", brief(broken.message))
        restored = _with_own_credentials(seen.call, root, credentials)
        tries = [node.after(restored), *([node.after(seen.call)] if restored != seen.call else [])]
        if not (agreeing := [one for one in tries if _agrees(one, seen.result)]):
            call, real, logged = map(brief, (str(seen.call), tries[-1].result.text, seen.result.text))
            raise NoTask(_misfit(log), f"{call} gives {real}, and the log has {logged}")
        node = agreeing[0]
        credentials |= _replaced_credentials(node, seen.result)
        if node.wrote and node.call_key in lost:
            raise NoTask(_DUPLICATE, brief(str(seen.call)))
        lost |= {node.call_key} if node.wrote and seen.result.status == "timeout" else set()
        yield (seen.round, seen.position), node


def _agrees(node: StateNode, logged: Result) -> bool:
    if logged.status in _WORKED:
        return node.result_key == node.start.tools.result_key(logged) or bool(_replaced_credentials(node, logged))
    return logged.status == "timeout" or not node.ok


def _replaced_credentials(node: StateNode, logged: Result) -> dict[str, str]:
    """Maps each credential in a logged reply to the sandbox's. It is empty if the replies differ in other ways too."""
    ignore = node.start.tools.ignore
    real, fake = (dict(leaves(comparable(unpacked(one.text), ignore))) for one in (node.result, logged))
    unequal = [path for path in real if real[path] != fake.get(path)] if real.keys() == fake.keys() else []
    if all(path and Redactor(personal=False).would_change({name_of(path): real[path]}) for path in unequal):
        return {str(fake[path]): str(real[path]) for path in unequal}
    return {}


def _with_own_credentials(call: Call, root: StateNode, given: Mapping[str, str]) -> Call:
    """Returns the call with the sandbox's credential for each placeholder, where only one credential can be meant.

    That is the credential which an earlier reply has `given` in its place, or else the only one of that name in the
    starting state.
    """

    def own(name: str, value: Any) -> Any:
        if not isinstance(value, str) or not (value in given or _SECRET.fullmatch(value)):
            return value
        held = {given[value]} if value in given else {v for key, v in fields(root.start.baseline.data) if key == name}
        return held.pop() if len(held) == 1 else value

    return call.but(arguments={name: own(name, value) for name, value in call.arguments.items()})


def _misfit(log: Episode) -> str:
    if log.origin and log.origin.redacted:
        return f"{_MISFIT}. The import replaced values in it; --no-redact keeps all but credentials"
    return _MISFIT


def _rounds(
    log: Episode, turns: Sequence[int], task: Task, nodes: dict[tuple[int, int], StateNode]
) -> tuple[Round, ...]:
    """Returns the log's rounds with only the calls that were run, and the task's own lines between user turns."""
    rounds = []
    for index, (round_, turn, then) in enumerate(zip(log.rounds, turns, [*turns[1:], turns[-1]], strict=True)):
        ran = [nodes[index, at] for at in range(len(round_.action.calls)) if (index, at) in nodes]
        if ran or then != turn or not round_.action.calls:
            own = round_.turn.but(calls=tuple(node.call for node in ran))
            user = UserReply.saying(task.user[then], then) if then != turn else None
            rounds.append(logged_round(own, [node.result for node in ran]).but(user=user))
    return tuple(rounds)
