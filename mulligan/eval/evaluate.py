"""The eval stage: one policy, decoding greedily, on trials that depend on the recipe alone."""

from collections.abc import Awaitable, Iterable, Iterator, Sequence

from mulligan.core.concurrency import together
from mulligan.core.errors import MulliganError
from mulligan.core.files import record_writer, write_json
from mulligan.core.hashing import digest
from mulligan.core.job import Entry, Job
from mulligan.core.recipe import AgentSettings, Recipe
from mulligan.core.records import DEFINITION, Json, Need, Setup, Trial
from mulligan.envs.retry_layers import LAYERS
from mulligan.eval.drills import Drill, DrillResult
from mulligan.eval.metrics import metrics
from mulligan.eval.policy_spec import PolicySpec
from mulligan.eval.results import Results
from mulligan.eval.trajectory_stats import claims_falsely, course_of
from mulligan.models.pool import Models
from mulligan.rollout.episode import LiveEpisode, Policy, User
from mulligan.rollout.policies import SCRIPTED, Advice, for_episode, policy_of, tokens_of
from mulligan.rollout.prefix import stage, twin_of
from mulligan.rollout.sampling import faulted_setups, need_of
from mulligan.rollout.users import user_of


def trial_setups(recipe: Recipe) -> list[Setup]:
    settings = recipe.eval
    wanted: dict[tuple[Need, ...], int] = {
        ("repair",): settings.trials,
        ("waste",): settings.waste_trials,
        ("stop",): settings.stop_trials,
    }
    setups = faulted_setups(recipe, settings.split, settings.seed, wanted)
    if not setups:
        raise MulliganError("world.faults and the eval keys leave no trial to evaluate")
    return setups


async def run_trial(
    setup: Setup,
    policy: Policy,
    limits: AgentSettings,
    layer: str | None = None,
    advice: Advice | None = None,
    samplers: Sequence[Policy] = (),
    user: User | None = None,
) -> Trial:
    """Each of the `samplers` plays the faulted episode once more, for pass^k."""
    faulted, drill = stage(setup), Drill.of(setup)
    world, need = faulted.world, need_of(setup)
    reference_rounds = len(faulted.finished_by_reference().rounds) if world.min_rounds else 0
    twin, samples = stage(twin_of(faulted)), [faulted.fork() for _ in samplers]
    start, twin_start, under = len(faulted.rounds), len(twin.rounds), LAYERS[layer] if layer else None
    player, twin_player, drill_player, *others = (
        for_episode(one, advice or Advice()) for one in (policy, policy, policy, *samplers)
    )
    runs: list[Awaitable[LiveEpisode | None]] = [faulted.run(player, limits, under, user)]
    runs += [
        one.run(own, limits, under, user) for one, own in zip([twin, *samples], [twin_player, *others], strict=True)
    ]
    # After a planted mistake, the drill and the trial start from the same point.
    if drill and (drill.frozen.setup, drill.frozen.rounds) != (setup, faulted.rounds):
        runs.append(drill.play(drill_player, limits, under))
    drilled = (await together(runs))[-1] or faulted
    result = drill.verdict(drilled.rounds) if drill else DrillResult()
    floor = drill and await drill.play(SCRIPTED["repeat"], limits.but(max_rounds=drill.last_round), None)
    return Trial(
        id=digest(setup),
        setup=setup,
        need=need,
        topology=world.topology,
        layer=layer,
        min_rounds=world.min_rounds,
        min_calls=world.min_calls,
        reference_rounds=reference_rounds,
        outcome=faulted.outcome,
        twin=twin.outcome,
        avoided=result.avoided if drill else None,
        trap=result.trap,
        slow=result.slow,
        avoided_by_repeating=drill.verdict(floor.rounds).avoided if drill and floor else None,
        false_claim=claims_falsely(faulted, start),
        definition=DEFINITION,
        limits=limits.model_dump(include={"max_tokens", "max_rounds", "max_malformed"}),
        messages=faulted.view.messages,
        twin_messages=twin.view.messages,
        tools=faulted.view.schemas,
        course=course_of(faulted, start, tokens_of(player)),
        twin_course=course_of(twin, twin_start, tokens_of(twin_player)),
        samples=tuple(sample.outcome.passed for sample in samples),
        graded=need != "stop" or world.has_stop_tool,
        can_duplicate=world.can_duplicate,
        unseen_tools=world.unseen_tools,
    )


class Evaluate(Job[Setup, Trial]):
    """A unit is a set-up, and its piece the trial."""

    entry = Entry[Trial]

    def __init__(self, models: Models, spec: PolicySpec) -> None:
        self._recipe, self._spec, self._folder = models.recipe, spec, models.folder.evaluation(spec.name)
        self._policy, settings = policy_of(models, spec.source), models.recipe.eval
        self._samplers = [
            policy_of(models, spec.source, settings.temperature, f"sample {n}") for n in range(settings.samples)
        ]
        self._user = user_of(models)
        self.width = 2 + settings.samples  # a trial runs beside its twin

    @property
    def size(self) -> int:
        return self._recipe.eval.trials + self._recipe.eval.waste_trials + self._recipe.eval.stop_trials

    def units(self) -> list[tuple[str, Setup]]:
        """The trials of one task follow one another, so that a back end still has their common prompt."""
        setups = sorted(trial_setups(self._recipe), key=lambda one: (one.task.id, one.task.turns) if one.task else ())
        return [(digest(setup), setup) for setup in setups]

    async def do(self, setup: Setup) -> Trial:
        layer, advice = self._spec.layer_name, self._spec.advice(self._recipe)
        return await run_trial(setup, self._policy, self._recipe.agent, layer, advice, self._samplers, self._user)

    def finish(self, pieces: Iterable[Trial], unanswered: int) -> Json:
        with record_writer(self._folder / "trials.jsonl") as write:

            def written() -> Iterator[Trial]:
                for trial in pieces:
                    write(trial.but(others_unanswered=unanswered))
                    yield trial

            results = Results.of(self._spec.name, written(), unanswered)
        write_json(self._folder / "metrics.json", metrics(results) | {"unanswered": unanswered})
        return {"trials": len(results.keys), "passed": int(results.samples["pass_at_1"].totals.sum())}
