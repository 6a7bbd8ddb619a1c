"""Episodes as ParaRecover's rows: a task, its plan at the moment something has gone wrong, and the results so far."""

import json
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from mulligan.core.files import read_records, record_writer
from mulligan.core.folder import RunFolder
from mulligan.core.hashing import digest
from mulligan.core.records import Episode, Json, Setup
from mulligan.core.taxonomy import FaultType
from mulligan.envs.graphs import stored_task
from mulligan.envs.moves import Move, Words
from mulligan.models.plans import executed_nodes
from mulligan.rollout.episode import LiveEpisode


def _as_plans(episode: Episode, setup: Setup) -> LiveEpisode | None:
    """The episode under `plan`, up to the round by which every fault has struck. None if that never comes."""
    live = LiveEpisode(setup.but(protocol="plan"))
    planted = max((index for index, round_ in enumerate(episode.rounds) if round_.planted), default=0)
    least = planted if setup.faults else episode.mistakes[0].round
    forgotten = frozenset(fault.step for fault in setup.faults if fault.type == FaultType.TOOLCALL_MISSING)
    for index, round_ in enumerate(episode.rounds):
        if round_.action.calls and episode.protocol == "plan":
            live.play(round_.turn)
        elif round_.action.calls:
            move = Move(Words(), round_.action.calls, dropped=forgotten if index == planted else frozenset())
            live.play(live.view.write(move))
        if live.rounds and index >= least and live.world.injector.fired.keys() == live.world.injector.faults.keys():
            return live
    return None


def _row(episode: Episode, live: LiveEpisode, tags: list[str]) -> Json:
    task, executed = stored_task(episode), executed_nodes(live.rounds)
    functions = [schema["function"] for schema in task.brief.schemas]
    tools = [
        f | {"parameters": f["parameters"]["properties"], "required": f["parameters"].get("required", [])}
        for f in functions
    ]
    nodes = [
        executed.get(node.id, node).model_dump() | {"status": executed.get(node.id, node).status == "done"}
        for node in live.rounds[-1].action.plan
    ]
    calls = [
        call.model_dump() | {"results": result.text}
        for round_ in live.rounds
        for call, result in zip(round_.action.calls, round_.results, strict=True)
    ]
    numbered = dict(zip(("tag_1", "tag_2", "tag_3"), [*tags, None, None], strict=False))
    return {
        "id": episode.id,
        "query_id": digest(live.setup.workflow, live.setup.seed),
        "query": task.brief.request,
        "tool_list": json.dumps(tools, ensure_ascii=False),
        "plan": json.dumps({"tasks": nodes}, ensure_ascii=False),
        "fun_call": calls,
        "funcall_times_gt": len(task.calls),
        "round_gt": task.min_rounds,
    } | (numbered if live.setup.level == 2 else {"tag": tags[0]})


def _row_of(episode: Episode) -> Json | None:
    if episode.origin:
        return None if episode.logged else episode.origin.row
    if episode.setup is None or episode.setup.task:
        return None
    tags = [str(cause.type) for cause in episode.setup.faults or episode.mistakes[:1]]
    stored_task(episode)
    live = _as_plans(episode, episode.setup) if tags else None
    return _row(episode, live, tags) if live else None


def export_pararecover(folder: RunFolder, to: Path) -> Json:
    counts = Counter({"level1.jsonl": 0, "level2.jsonl": 0})
    with ExitStack() as files:
        writers = {name: files.enter_context(record_writer(to / name)) for name in counts}
        for episode in read_records(folder.generated, Episode):
            if row := _row_of(episode):
                name = "level2.jsonl" if "tag_1" in row else "level1.jsonl"
                writers[name](row)
                counts[name] += 1
            elif episode.logged:
                counts["left out, since a log has no plan"] += 1
            elif episode.setup and episode.setup.task:
                counts["left out, since an environment's task has no plan"] += 1
            else:
                counts["left out, with no error or a fault that never struck"] += 1
    return dict(counts)
