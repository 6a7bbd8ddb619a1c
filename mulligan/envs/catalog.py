"""Loads the task sets that `world.domains` names: built-in domains, `bfcl`, `tau_bench`, and a user's files."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from mulligan.core.errors import BackendError, MulliganError, nearest
from mulligan.core.folder import content_hash
from mulligan.core.recipe import WorldSettings, domain_file
from mulligan.core.records import Episode, Setup, Split
from mulligan.core.user_files import task_file_of
from mulligan.engine.environment import Environment
from mulligan.engine.listed_tasks import ListedTasks
from mulligan.engine.solver import ReferenceSolver
from mulligan.engine.task_set import Scenario, TaskSet
from mulligan.engine.user_code import module_of
from mulligan.engine.worker import Worker
from mulligan.engine.worker_sandbox import WorkerSandbox
from mulligan.engine.world import ExecutedWorld
from mulligan.envs.bfcl import Bfcl
from mulligan.envs.domains.built_in import BUILT_IN
from mulligan.envs.domains.hosting import hosted
from mulligan.envs.domains.task_set import DomainTasks
from mulligan.envs.domains.workflows import Domain
from mulligan.envs.task_file import FiledSandbox, TaskFile
from mulligan.envs.tau_bench import TauBench

_DOMAINS: dict[str, TaskSet] = {name: DomainTasks(domain) for name, domain in BUILT_IN.items()}
_BUILT_IN = _DOMAINS | {one.name: ListedTasks(one) for one in (Bfcl(), TauBench())}
_loaded = dict(_BUILT_IN)
"""The loaded task sets by name, since a set-up refers to its task set only by name. `load_domains` adds a user's."""
_from_files: dict[Path, tuple[TaskSet, Worker[WorkerSandbox | Domain], str]] = {}
"""For each user's file: its task set, its worker, and the hash of its task file.

A user's file never runs in this process.
"""


def load_domains(names: Sequence[str] | None) -> list[TaskSet]:
    """Returns the named task sets, or the eight built-in domains if `names` is None.

    Each name is a built-in one, or a Python file that sets `ENVIRONMENT` or `DOMAIN`.
    """
    found = list(dict.fromkeys(map(_named, _DOMAINS if names is None else names)))
    for tasks in found:
        if any(other.name == tasks.name and other is not tasks for other in (*found, *_DOMAINS.values())):
            raise MulliganError(f"two domains are called {tasks.name}; give yours another name")
    replaced = [_loaded.get(tasks.name) for tasks in found if _loaded.get(tasks.name) is not tasks]
    for worker in (worker for tasks, worker, _ in _from_files.values() if tasks in replaced):
        worker.close()
    _loaded.update({tasks.name: tasks for tasks in found})
    return found


def _named(name: str) -> TaskSet:
    if path := domain_file(name):
        if not path.is_file():
            raise MulliganError(
                f"no domain file {path}; check the path, which starts from the working directory or the recipe's folder"
            )
        return _from_file(path.resolve())
    if name not in _BUILT_IN:
        raise MulliganError(
            f"unknown domain '{name}'; the nearest is '{nearest(name, _BUILT_IN)}', and one of your own is a .py file"
        )
    return _BUILT_IN[name]


def _from_file(path: Path) -> TaskSet:
    """Loads a user's file.

    It is loaded again if it, its task file, or any code or data that it has read has been edited.
    """
    filed = content_hash(task_file := task_file_of(path))
    if path in _from_files:
        tasks, worker, then = _from_files[path]
        if not worker.edited() and filed == then:
            worker.follow()
            return tasks
        del _from_files[path]
        worker.close()
    found = (worker := Worker(path, partial(_defined_in, TaskFile.read(task_file)))).loaded
    tasks = DomainTasks(found) if isinstance(found, Domain) else ListedTasks(found)
    _from_files[path] = tasks, worker, filed
    return tasks


def _defined_in(file: TaskFile, path: Path) -> WorkerSandbox | Domain:
    """Runs a user's file inside the worker, and returns what it defines.

    The worker also reads the scripts that the file names, so that an edit to a server's script is noticed.
    """
    names = vars(module_of(path))
    if isinstance(environment := names.get("ENVIRONMENT"), Environment):
        return WorkerSandbox(FiledSandbox(environment, task_file_of(path), file))
    if isinstance(domain := names.get("DOMAIN"), Domain):
        return hosted(domain)
    raise MulliganError(
        f"{path} must set DOMAIN to a Domain, or ENVIRONMENT to an instance of an Environment, as ENVIRONMENT = Shop()"
    )


def tasks_of(workflow: str) -> TaskSet:
    name = workflow.partition("/")[0]
    if name not in _loaded:
        raise MulliganError(f"the workflow {workflow} needs the domain {name}; add its file to world.domains")
    return _loaded[name]


def world_of(setup: Setup) -> ExecutedWorld:
    return tasks_of(setup.workflow).world(setup)


def stored_solver(episode: Episode) -> ReferenceSolver | None:
    """Returns the solver of a stored episode's task, or None if its set-up now builds a different task."""
    if episode.setup is None:
        return None
    try:
        tasks = tasks_of(episode.setup.workflow)
        solver = tasks.world(tasks.upgraded(episode.setup)).solver
    except BackendError:
        raise
    except MulliganError:
        return None
    said = [message["content"] for message in episode.messages if message["role"] == "user"]
    return solver if said[0] == solver.graph.task.user[0] and episode.tools == solver.schemas else None


def scenarios_of(settings: WorldSettings, split: Split, composed: int = 0) -> list[Scenario]:
    """Returns the scenarios of a split, with up to `composed` new workflows for each domain."""
    loaded = load_domains(settings.domains)
    found = [one for tasks in loaded for one in tasks.scenarios(settings, split, composed)]
    if not found and any(isinstance(one, ListedTasks) and one.unconfirmed(split) for one in loaded):
        raise MulliganError(
            f"no {split} task has a confirmed goal; read the task file, and run `mulligan tasks RECIPE --accept all`"
        )
    if not found and all(isinstance(one, ListedTasks) for one in loaded):
        sides = [task.side for one in loaded if isinstance(one, ListedTasks) for task in one.tasks.values()]
        if sides and split not in sides:
            count = f"all {len(sides):,} tasks are" if len(sides) > 1 else "the only task is"
            raise MulliganError(
                f"{count} in {' or '.join(sorted({*sides}))}, and this needs tasks in the {split} split; "
                f"give some tasks split={split!r}"
            )
    if not found:
        raise MulliganError(
            f"world.domains, world.topologies and world.max_steps leave no workflow or task in the {split} split; "
            "widen those keys, or add tasks to that split"
        )
    return found
