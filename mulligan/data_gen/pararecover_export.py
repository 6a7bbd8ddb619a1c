"""This module exports episodes as ParaRecover's rows. It needs only the generate stage.

A row has a task, its tools, its plan at the round by which all faults have struck, the calls and results so far, and
the faults as tags. Fault types beyond the paper's 14 keep Mulligan's names. A fault-free episode gets a row at the
agent's first mistake. Imported rows come out as they came in, and every row can be imported again.
"""

import json
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from mulligan.core.files import read_records, record_writer
from mulligan.core.folder import RunFolder
from mulligan.core.hashing import digest
from mulligan.core.records import Episode, Json, Round, Setup
from mulligan.core.taxonomy import FaultType
from mulligan.engine.base import Move
from mulligan.engine.solver import ReferenceSolver
from mulligan.envs.catalog import stored_solver
from mulligan.models.plans import executed_nodes
from mulligan.rollout.episode import View


def _as_plans(episode: Episode, setup: Setup, solver: ReferenceSolver) -> tuple[Round, ...]:
    """Returns the episode's rounds as plans, up to the round by which every fault has struck, or none if one never did.

    Under the `tools` protocol, each plan is written from the calls that were made and the steps that remain.
    """
    planted = max((index for index, round_ in enumerate(episode.rounds) if round_.planted), default=0)
    least = planted if setup.faults else episode.mistakes[0].round
    unseen = sum(not fault.type.planted for fault in setup.faults)
    forgotten = [fault.step.partition("#") for fault in setup.faults if fault.type == FaultType.TOOLCALL_MISSING]
    rounds: tuple[Round, ...] = ()
    struck: set[str] = set()
    for index, round_ in enumerate(episode.rounds):
        if round_.action.calls and episode.protocol == "tools":
            dropped = frozenset(f"{tool}#{number or 1}" for tool, _, number in forgotten if index == planted)
            view = View("plan", solver, rounds)
            round_ = round_.but(action=view.read(view.write(Move(round_.action.calls, dropped=dropped))))
        rounds += (round_,)
        belief = solver.belief(rounds)
        struck |= {belief.tools.call_key(seen.call) for seen in belief.latest if seen.fault}
        if round_.action.calls and index >= least and len(struck) >= unseen:
            return rounds
    return ()


def _row(episode: Episode, setup: Setup, solver: ReferenceSolver, rounds: tuple[Round, ...], tags: list[str]) -> Json:
    executed, clean = executed_nodes(rounds), solver.clean_rounds()
    functions = (schema["function"] for schema in solver.schemas)
    tools = [
        f | {"parameters": f["parameters"]["properties"], "required": f["parameters"].get("required", [])}
        for f in functions
        if f["name"] != solver.graph.task.stop
    ]
    nodes = [
        executed.get(node.id, node).model_dump() | {"status": executed.get(node.id, node).status == "done"}
        for node in rounds[-1].action.plan
    ]
    calls = [
        call.model_dump() | {"results": result.text}
        for round_ in rounds
        for call, result in zip(round_.action.calls, round_.results, strict=True)
    ]
    numbered = dict(zip(("tag_1", "tag_2", "tag_3"), [*tags, None, None], strict=False))
    return {
        "id": episode.id,
        "query_id": digest(setup.workflow, solver.request),
        "query": solver.request,
        "tool_list": json.dumps(tools, ensure_ascii=False),
        "plan": json.dumps({"tasks": nodes}, ensure_ascii=False),
        "fun_call": calls,
        "funcall_times_gt": sum(len(round_.results) for round_ in clean),
        "round_gt": len(clean) + 1,
    } | (numbered if setup.level == 2 else {"tag": tags[0]})


def _row_of(episode: Episode) -> Json | str:
    """Returns an episode's row, or the reason why it has none."""
    if episode.origin:
        return "since a log has no plan" if episode.logged else episode.origin.row
    if not (episode.setup and (solver := stored_solver(episode))):
        return "since its task has changed, or is not among world.domains"
    tags = [str(cause.type) for cause in episode.setup.faults or episode.mistakes[:1]]
    if not (tags and (rounds := _as_plans(episode, episode.setup, solver))):
        return "with no error or a fault that never struck"
    if solver.earlier or any(round_.user for round_ in rounds):
        return "since a row has room for only one message of the user's"
    return _row(episode, episode.setup, solver, rounds, tags)


def export_pararecover(folder: RunFolder, to: Path) -> Json:
    counts = Counter({"level1.jsonl": 0, "level2.jsonl": 0})
    with ExitStack() as files:
        writers = {name: files.enter_context(record_writer(to / name)) for name in counts}
        for episode in read_records(folder.generated, Episode):
            if isinstance(row := _row_of(episode), str):
                counts[f"left out, {row}"] += 1
            else:
                name = "level2.jsonl" if "tag_1" in row else "level1.jsonl"
                writers[name](row)
                counts[name] += 1
    return dict(counts)
