"""Teach tool-using language models to recover from errors, and measure whether they learned.

The names below are the whole public API. Import them from `mulligan` itself, since every subpackage is private and may
change. Each name is loaded when it is first used, so that a command loads only what it needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING

_MODULES = {
    "AgentTask": "agents.functions",
    "Domain": "envs.domains.workflows",
    "Environment": "engine.environment",
    "Hints": "faults.site",
    "MulliganError": "core.errors",
    "Refusal": "engine.user_code",
    "Run": "pipeline.run",
    "Service": "envs.services.service",
    "State": "envs.domains.state",
    "Task": "engine.environment",
    "ToolError": "agents.functions",
    "TrainingEnv": "pipeline.training_env",
    "Workflow": "envs.domains.workflows",
    "check_domains": "pipeline.checking",
    "compare": "pipeline.stored_results",
    "import_episodes": "pipeline.importing",
    "run_study": "pipeline.study",
    "score": "pipeline.conversation_scores",
    "stats": "pipeline.stored_results",
    "tool": "envs.domains.declaring",
    "write_report": "pipeline.stored_results",
}
__all__ = list(_MODULES)

if TYPE_CHECKING:
    from mulligan.agents.functions import AgentTask as AgentTask
    from mulligan.agents.functions import ToolError as ToolError
    from mulligan.core.errors import MulliganError as MulliganError
    from mulligan.engine.environment import Environment as Environment
    from mulligan.engine.environment import Task as Task
    from mulligan.engine.user_code import Refusal as Refusal
    from mulligan.envs.domains.declaring import tool as tool
    from mulligan.envs.domains.state import State as State
    from mulligan.envs.domains.workflows import Domain as Domain
    from mulligan.envs.domains.workflows import Workflow as Workflow
    from mulligan.envs.services.service import Service as Service
    from mulligan.faults.site import Hints as Hints
    from mulligan.pipeline.checking import check_domains as check_domains
    from mulligan.pipeline.conversation_scores import score as score
    from mulligan.pipeline.importing import import_episodes as import_episodes
    from mulligan.pipeline.run import Run as Run
    from mulligan.pipeline.stored_results import compare as compare
    from mulligan.pipeline.stored_results import stats as stats
    from mulligan.pipeline.stored_results import write_report as write_report
    from mulligan.pipeline.study import run_study as run_study
    from mulligan.pipeline.training_env import TrainingEnv as TrainingEnv
else:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'mulligan' has no attribute '{name}'")
        return getattr(import_module(f"mulligan.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted([*globals(), *_MODULES])
