"""The domains that a recipe names, built-in or in a user's file, and their workflows by split."""

import sys
import traceback
from collections.abc import Sequence
from functools import cache, lru_cache
from itertools import islice
from pathlib import Path
from types import ModuleType

from mulligan.core.errors import MulliganError, first_line, nearest
from mulligan.core.folder import content_hash
from mulligan.core.recipe import WorldSettings, domain_file
from mulligan.core.records import Split
from mulligan.envs.synthetic import composer
from mulligan.envs.synthetic.domains import BUILT_IN
from mulligan.envs.synthetic.workflows import Domain, Workflow

_loaded = dict(BUILT_IN)
"""Domains by name, which is all that a set-up holds of one. `load_domains` adds a user's."""


def load_domains(names: Sequence[str] | None) -> list[Domain]:
    """Each name is a built-in domain's, or the path of a Python file that sets `DOMAIN`. None is every built-in."""
    domains = list(dict.fromkeys(map(_domain, BUILT_IN if names is None else names)))
    for domain in domains:
        rivals = [other for other in (*domains, *BUILT_IN.values()) if other.name == domain.name]
        if any(rival is not domain for rival in rivals):
            raise MulliganError(f"two domains are called {domain.name}; give yours another name")
    _loaded.update({domain.name: domain for domain in domains})
    return domains


def _domain(name: str) -> Domain:
    if path := domain_file(name):
        if not path.is_file():
            raise MulliganError(f"no domain file {path}")
        return _from_file(path.resolve(), content_hash(path))
    if name not in BUILT_IN:
        raise MulliganError(
            f"unknown domain '{name}'; the nearest is '{nearest(name, BUILT_IN)}', and one of your own is a .py file"
        )
    return BUILT_IN[name]


def module_of(path: Path) -> ModuleType:
    """Runs a user's file. What goes wrong there is told in one line."""
    module = ModuleType(f"mulligan_domain_{content_hash(path)}")
    module.__file__, sys.modules[module.__name__] = str(path), module  # dataclasses look their module up
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # as when it is run as a script, it may import the files beside it
    try:
        exec(compile(path.read_bytes(), path, "exec"), vars(module))  # bytecode could outlive a quick edit
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        kind = "" if isinstance(error, MulliganError) else f"{type(error).__name__}: "
        raise MulliganError(f"{path}{f', line {lines[-1]}' if lines else ''}: {kind}{first_line(error)}") from error
    return module


@cache
def _from_file(path: Path, content: str) -> Domain:
    domain = vars(module_of(path)).get("DOMAIN")
    if not isinstance(domain, Domain):
        raise MulliganError(f"{path} must set DOMAIN = Domain(name, populate, workflows), or to a Service's domain")
    return domain


def domain_of(workflow: str) -> Domain:
    name = workflow.partition("/")[0]
    if name not in _loaded:
        raise MulliganError(f"the workflow {workflow} needs the domain {name}; add its file to world.domains")
    return _loaded[name]


def workflow_of(name: str) -> Workflow:
    domain, short = domain_of(name), name.partition("/")[2]
    try:
        if short.startswith(composer.PREFIX):
            return composer.composed(domain, short)
        return {workflow.name: workflow for workflow in domain.workflows}[short]
    except KeyError as error:
        raise MulliganError(f"the domain {domain.name} no longer has the workflow {short}") from error


@lru_cache(maxsize=128)
def _chosen(domain: Domain, split: Split, settings: WorldSettings, composed: int) -> list[Workflow]:
    def wanted(workflow: Workflow) -> bool:
        short = settings.max_steps is None or len(workflow.steps) <= settings.max_steps
        return short and workflow.split == split and workflow.topology in settings.topologies

    return [*filter(wanted, domain.workflows), *islice(filter(wanted, composer.compose(domain, split)), composed)]


def workflow_names(settings: WorldSettings, split: Split, composed: int = 0) -> list[str]:
    """The written workflows of a split, and up to `composed` more of each domain."""
    domains = load_domains(settings.domains)
    names = [f"{d.name}/{workflow.name}" for d in domains for workflow in _chosen(d, split, settings, composed)]
    if not names:
        raise MulliganError(
            f"world.domains, world.topologies and world.max_steps leave no workflow in the {split} split"
        )
    return names
