"""Replays a log's history in the environment whose task it names, so that the next turn can be executed."""

from collections import Counter
from itertools import product

from mulligan.core.history import seen_calls, user_after
from mulligan.core.recipe import Recipe
from mulligan.core.records import Episode, Fault, Result, Round, UserReply
from mulligan.core.schemas import violation
from mulligan.core.taxonomy import FaultType
from mulligan.engine.task_set import Scenario
from mulligan.engine.toolset import Toolset
from mulligan.engine.world import nth_call
from mulligan.envs.catalog import load_domains
from mulligan.importers.privacy.redaction import Redactor
from mulligan.rollout.episode import LiveEpisode
from mulligan.rollout.sampling import setup_of

_CAUSES = {"timeout": (FaultType.TIMEOUT_ERROR, FaultType.LOST_REPLY), "limited": (FaultType.RATE_LIMIT,)}
_MOST_FAULTS = 4


def task_named(log: Episode, recipe: Recipe) -> Scenario | None:
    """Returns the task with the log's `task_id` from the recipe's environments, or None."""
    name = log.origin and log.origin.task
    for tasks in load_domains(recipe.world.domains) if name else ():
        if scenario := tasks.scenario_of(str(name)):
            return scenario
    return None


def as_if_unredacted(log: Episode, scenario: Scenario, recipe: Recipe) -> bool:
    """Returns whether a log's pseudonyms make no difference to its environment, which knows only the real values."""
    if not (log.origin and log.origin.redacted):
        return True
    wanted = [call.arguments for call in scenario.graph.task.all_calls]
    played = len(log.rounds) - any(round_.action.ending for round_ in log.rounds[-1:])
    return not Redactor().would_change(wanted) and replayed(log, played, scenario, recipe) is not None


def replayed(log: Episode, index: int, scenario: Scenario, recipe: Recipe) -> LiveEpisode | None:
    """Returns the episode after the log's first `index` rounds, or None unless every call gives its logged result.

    A logged timeout or rate limit is reproduced by injecting a fault at that call.
    """
    task, rounds = scenario.graph.task, []
    for at, round_ in enumerate(log.rounds[:index]):
        said = user_after(log, at) if round_.action.ending else ()
        rounds.append(round_.but(user=UserReply(messages=tuple(said)) if said else None))
    made, causes = Counter[str](), []
    for seen in (seen for seen in seen_calls(rounds) if not violation(seen.call, task.tools)):
        made[seen.call.name] += 1
        if kinds := _CAUSES.get(seen.result.status):
            causes.append([Fault(type=kind, step=nth_call(seen.call.name, made[seen.call.name])) for kind in kinds])
    if len(causes) > _MOST_FAULTS or scenario.tasks.why_unsound(scenario):
        return None
    for faults in product(*causes):
        live = LiveEpisode(setup_of(recipe, scenario, 0, faults))
        if all(_repeats(live, round_, scenario.graph.tools) for round_ in rounds):
            return live
    return None


def _repeats(live: LiveEpisode, logged: Round, tools: Toolset) -> bool:
    def gist(result: Result) -> str:
        return tools.result_key(result) if result.status == "ok" else result.status

    live.repeat(logged)
    return not live.ending and [*map(gist, live.rounds[-1].results)] == [*map(gist, logged.results)]
