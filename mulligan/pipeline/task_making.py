"""`mulligan tasks`: which tasks an environment's task file lacks, making those, and accepting their goals."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import get_args

from mulligan.core.errors import MulliganError, nearest
from mulligan.core.files import read_lines, read_records, write_records
from mulligan.core.folder import RunFolder
from mulligan.core.hashing import digest
from mulligan.core.recipe import BASE, BATCH, Recipe, Source
from mulligan.core.records import Episode, Json, Split
from mulligan.core.stage_graph import tasks_stage
from mulligan.engine.listed_tasks import ListedTasks
from mulligan.envs.catalog import load_domains
from mulligan.envs.replay.cases import episodes_in
from mulligan.envs.task_file import ALL, TaskFile, add_tasks, confirm_tasks, request_hash
from mulligan.importers.profile import logs_of
from mulligan.pipeline.policy_names import read_policy
from mulligan.pipeline.preflight import check_sources
from mulligan.pipeline.runner import Runner
from mulligan.pipeline.task_job import LOGGED, MakeTasks, Outcome, Wanted, place_of
from mulligan.rollout.finding.agreement import LeftOut
from mulligan.rollout.finding.logged import conversation_of
from mulligan.rollout.policies import is_scripted

_DELETED = "You have deleted it from the task file. To have it made again, delete its line under `made` too"
_CHANGED = "Its request has changed since its calls were found. To have it made again, delete it from the task file"


def _environments(recipe: Recipe) -> dict[Path, ListedTasks]:
    """The recipe's environments that are files of the user's."""
    load_domains(recipe.world.domains)
    loaded = {path.resolve(): load_domains([str(path)])[0] for path in recipe.world.domain_files}
    if found := {path: tasks for path, tasks in loaded.items() if isinstance(tasks, ListedTasks)}:
        return found
    raise MulliganError("tasks are made for an environment of your own; name its .py file in world.domains")


def _player(recipe: Recipe, policy: str | None) -> Source | None:
    if policy is None:
        return BASE if recipe.model else None
    spec = read_policy(policy)
    if is_scripted(spec.source):
        raise MulliganError(f"--policy: {policy} is a script that follows known-good calls; name a model or an agent")
    if spec.prompted or spec.layer_name:
        raise MulliganError(f"--policy: requests are played without faults, so name {policy} without its + parts")
    return spec.source


def make_tasks(recipe: Recipe, folder: RunFolder, policy: str | None, plays: int) -> dict[str, Json]:
    """See `Run.make_tasks`."""
    if plays < 1:
        raise MulliganError(f"--plays is {plays}, and must be at least 1")
    recipe, source = recipe.but(agent=recipe.agent.but(protocol="tools")), _player(recipe, policy)
    for one in (one for one in (source, recipe.world.user) if one and recipe.resolved(one).url == BATCH):
        raise MulliganError(f"requests cannot be played through a batch; name {recipe.resolved(one).name} with a URL")
    environments = _environments(recipe)
    with folder.locked():
        return {tasks.name: _fill(code, tasks, recipe, folder, source, plays) for code, tasks in environments.items()}


def _fill(code: Path, tasks: ListedTasks, recipe: Recipe, folder: RunFolder, source: Source | None, plays: int) -> Json:
    """Adds to one environment's task file what it lacks."""
    path, stage = TaskFile.beside(code), tasks_stage(folder, recipe, tasks.name, source)
    wanted, left_out = _wanted(tasks, TaskFile.read(path), recipe, folder)
    outcomes: list[Outcome] = []
    if source and any(not one.split for one in wanted):
        if plays < 2 and not tasks.has_check:
            raise MulliganError("without a check, a goal is proposed where plays agree; give --plays 2 or more")
        check_sources(recipe, folder, source, recipe.world.user)
    if wanted:
        Runner(stage, partial(MakeTasks, name=tasks.name, wanted=wanted, source=source, plays=plays)).run()
        outcomes = list(read_records(folder.found_tasks(tasks.name), Outcome))
        for _, gap in read_lines(folder.unanswered(stage.name)) if stage.unanswered else ():
            reason = "A server did not answer. The same command tries it again"
            left_out.append(LeftOut(id=gap["id"].rpartition(" ")[0], reason=reason, detail=gap["reason"]))
    outcomes += [Outcome(task=None, left_out=[one]) for one in left_out]
    write_records(folder.found_tasks(tasks.name), outcomes)
    before = TaskFile.read(path).by_id  # read again, since the user may have edited it meanwhile
    if made := [one.task for one in outcomes if one.task and one.task.fields["id"] not in before]:
        add_tasks(code, made)
    return {
        "file": str(path),
        "made": [task.fields["id"] for task in made],
        "without_writes": [task.fields["id"] for task in made if not task.writes],
        "before": len(before),
        "unconfirmed": _unconfirmed(code),
        "left_out": [one.model_dump() for outcome in outcomes for one in outcome.left_out],
        "record": str(folder.found_tasks(tasks.name)),
    }


def _wanted(
    tasks: ListedTasks, file: TaskFile, recipe: Recipe, folder: RunFolder
) -> tuple[list[Wanted], list[LeftOut]]:
    """The tasks to make, and the requests and logs that can be left out without running anything."""
    left_out, filed = list[LeftOut](), file.by_id
    by_task: dict[str, list[Episode]] = defaultdict(list)
    splits: dict[str, Split] = {}
    logs = logs_of(recipe, folder)
    for split in get_args(Split):
        for log in episodes_in(logs, recipe.logs, split) if logs else ():
            assert log.origin
            lines, named = conversation_of(log)[0], tasks.scenario_of(log.origin.task or "")
            name = named.id if named else LOGGED + digest(lines)[:8]
            if name in filed or (named and tasks.tasks[name].calls is not None):
                continue  # its task is there
            if reason := _why_no_task(log, lines, needs_a_request=tasks.has_check and not named):
                left_out.append(LeftOut(id=place_of(log), reason=reason))
            else:
                by_task[name].insert(0, log)  # the most held out of them comes first, and gives its split and group
                splits |= {} if named else {name: split}
    wanted = []
    for task in (task for task in tasks.tasks.values() if task.calls is None):
        if task.id in filed or file.made.get(task.id) == request_hash(task):
            left_out.append(LeftOut(id=task.id, reason=_CHANGED if task.id in filed else _DELETED))
        else:
            wanted.append(Wanted(task.id, tuple(by_task[task.id])))
    left_out += [LeftOut(id=name, reason=_DELETED) for name in splits if name in file.made]
    wanted += [Wanted(name, tuple(by_task[name]), split) for name, split in splits.items() if name not in file.made]
    return wanted, left_out


def _why_no_task(log: Episode, lines: Sequence[str], *, needs_a_request: bool) -> str | None:
    assert log.origin
    if log.origin.passed is None:
        return "Nothing says how the log ended. Import it with --outcome"
    if not log.origin.passed:
        return "The log did not end well"
    if not lines:
        return "The log has no line of a user's that the agent answered"
    if needs_a_request:
        return "The environment's check judges only its own requests, and the log's task_id names none of them"
    return None


def _unconfirmed(code: Path) -> list[str]:
    """The tasks of a task file that wait to be accepted."""
    filed = TaskFile.read(TaskFile.beside(code)).by_id
    return [name for name, task in filed.items() if not task.get("confirmed", True)]


def accept_tasks(recipe: Recipe, ids: Sequence[str]) -> list[str]:
    """See `Run.accept_tasks`. It runs none of the user's code."""
    files = [path.resolve() for path in recipe.world.domain_files]
    if not (known := [name for code in files for name in TaskFile.read(TaskFile.beside(code)).by_id]):
        raise MulliganError("there is no task to accept; run `mulligan tasks` without --accept first")
    if unknown := [name for name in ids if name not in (*known, ALL)]:
        raise MulliganError(f"no task file has the task {unknown[0]}; the nearest is {nearest(unknown[0], known)}")
    accepted = []
    for code in files:
        if own := [name for name in _unconfirmed(code) if name in ids or ALL in ids]:
            confirm_tasks(code, own)
            accepted += own
    return accepted
