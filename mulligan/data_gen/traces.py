"""A trace records where a row came from. Each field has one type and is never null, so Arrow reads it unchanged."""

from mulligan.core.hashing import digest
from mulligan.core.records import Candidate, Episode, Json
from mulligan.data_gen.selection import Scored
from mulligan.data_gen.situations import situation_at
from mulligan.importers.static_checks import History

NO_TROUBLE, REAL_ERROR = "no trouble", "a real error in a log"


def trouble_before(episode: Episode, candidate: Candidate) -> str:
    """Returns a phrase for the trouble that a decision follows, such as "an injected tool fault"."""
    if not candidate.recovery:
        return NO_TROUBLE
    if episode.origin and not episode.logged:
        return "an error in an imported plan"
    own = {mistake.round for mistake in episode.mistakes}
    for index in reversed(range(candidate.round)):
        round_ = episode.rounds[index]
        if round_.planted:
            return "a mistake planted in a log" if episode.logged else "a planted mistake"
        if episode.logged:
            return REAL_ERROR
        if index in own or round_.action.problem:
            break
        if index == 0 or any(result.status != "ok" for result in round_.results):
            return "an injected tool fault"
    return "the agent's own mistake"


def tree_of(episode: Episode) -> str:
    """Returns an id that the episodes of a task share if they differ only in faults. A renamed copy gets another."""
    return digest(episode.setup.fault_free, episode.tools) if episode.setup else episode.id


def trace_of(episode: Episode, **sides: Scored) -> Json:
    """Returns the trace of a row whose turns are `sides`, each given under the name of its column."""
    faults = [fault.type for fault in episode.setup.faults] if episode.setup else []
    first = next(iter(sides.values()))
    natural = [mistake.type.value for mistake in episode.mistakes if mistake.round == first.candidate.round - 1]
    if episode.logged and not episode.rounds[first.candidate.round - 1].planted:
        history = History.of(episode, first.candidate.round)
        natural = [f"logged: {history.kind(error)}" for error in history.errors]
    trace: Json = {
        "episode": episode.id,
        "tree": tree_of(episode),
        "log": digest(log.file, log.line, log.record) if (log := episode.origin) and episode.logged else "",
        "task": episode.setup.task.id if episode.setup and episode.setup.task else "",
        "decision": first.candidate.decision,
        "workflow": episode.setup.workflow if episode.setup else "logs" if episode.logged else "imported",
        "schemas": "inferred" if episode.origin and episode.origin.inferred else "declared",
        "faults": "+".join(episode.origin.tags if episode.origin else faults) or "none",
        "natural": "+".join(dict.fromkeys(natural)) or "none",
        "situation": situation_at(episode, first.candidate),
        "after": trouble_before(episode, first.candidate),
        "recovery": first.candidate.recovery,
        "executed": first.candidate.executed,
        "judge": first.score.judge,
    }
    for name, one in sides.items():
        total = round(one.score.total or 0.0, 4)
        trace |= {name: one.candidate.id, f"{name}_source": one.candidate.source, f"{name}_total": total}
    if "rejected" in sides:
        trace["outcomes_differ"] = sides["rejected"].candidate.cost > first.candidate.cost
        trace["trap"] = sides["rejected"].candidate.trapped
    return trace
