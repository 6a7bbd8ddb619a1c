"""Teach tool-using language models to recover from errors, and measure whether they learned.

The names below are the whole public API. Every subpackage is private and may change.
"""

from mulligan.agents.functions import AgentTask, ToolError
from mulligan.core.errors import MulliganError
from mulligan.engine.environment import Environment, Task
from mulligan.engine.user_code import Refusal
from mulligan.envs.domains.declaring import tool
from mulligan.envs.domains.state import State
from mulligan.envs.domains.workflows import Domain, Workflow
from mulligan.envs.services.service import Service
from mulligan.faults.site import Hints
from mulligan.pipeline.checking import check_domains
from mulligan.pipeline.conversation_scores import score
from mulligan.pipeline.importing import import_episodes
from mulligan.pipeline.run import Run
from mulligan.pipeline.stored_results import compare, stats, write_report
from mulligan.pipeline.study import run_study
from mulligan.pipeline.training_env import TrainingEnv

__all__ = [
    "AgentTask",
    "Domain",
    "Environment",
    "Hints",
    "MulliganError",
    "Refusal",
    "Run",
    "Service",
    "State",
    "Task",
    "ToolError",
    "TrainingEnv",
    "Workflow",
    "check_domains",
    "compare",
    "import_episodes",
    "run_study",
    "score",
    "stats",
    "tool",
    "write_report",
]
