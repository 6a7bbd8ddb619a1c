"""`mulligan check`: whether environments and domains are sound."""

from collections.abc import Sequence
from os import PathLike

from mulligan.core.errors import MulliganError
from mulligan.core.progress import bar
from mulligan.core.records import Json
from mulligan.envs.catalog import load_domains
from mulligan.rollout.checking import Check


def check_domains(
    domains: Sequence[str | PathLike[str]] = (), *, seeds: int = 2, composed: int = 20
) -> dict[str, Json]:
    """Play every task or workflow under every fault. A workflow is played at `seeds` seeds, beside `composed` new ones.

    Each of `domains` is a built-in name or a Python file, and none is the eight built-in domains. Returns, for each,
    its `problems`, the number of `episodes`, its sound `tasks` and their `groups` by split, why others are `left_out`,
    the fault types that it `cannot_show` and what each `needs`, and for each tool that `writes`, what an agent can do
    after its timeout. A domain also has its numbers of `written` and `composed` workflows.

    A domain's workflow has a problem in each of these cases:

    - `reference`, the built-in solution, can neither finish nor stop safely.
    - A declaration is false, as when a read changes the data or a probe does not show its write.
    - Two routes disagree, or the order of independent steps matters.
    - The request gives away the answer.
    - A training workflow has all the steps of a held-out one.
    - A function hangs or crashes.
    """
    if seeds < 1 or composed < 0:
        raise MulliganError("seeds must be at least 1, and composed at least 0")
    if recipe := next((name for name in map(str, domains) if name.endswith((".yaml", ".yml"))), None):
        raise MulliganError(
            f"{recipe} is a recipe, and check takes the environment's .py file; give what its world.domains names"
        )
    report = {}
    for tasks in load_domains([str(name) for name in domains] or None):
        check = Check(tasks, seeds, composed)
        with bar(tasks.name, len(check.scenarios)) as advance:
            report[tasks.name] = check.run(advance)
    return report
