"""The eval stage, which runs one policy with greedy decoding on trials that depend only on the recipe."""

import re
from collections import Counter
from collections.abc import Awaitable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from functools import cached_property
from itertools import islice

from mulligan.agents.policy import OutsideAgent
from mulligan.core.concurrency import together
from mulligan.core.errors import MulliganError
from mulligan.core.files import record_writer, write_json
from mulligan.core.hashing import digest
from mulligan.core.job import Job, JournalEntry
from mulligan.core.progress import say, say_once
from mulligan.core.recipe import AgentSettings, Recipe
from mulligan.core.records import DEFINITION, Json, Need, Setup
from mulligan.core.trials import Trial
from mulligan.engine.retry_layers import LAYERS
from mulligan.envs.catalog import load_domains
from mulligan.eval.conversations import conversations_of
from mulligan.eval.drills import Drill, DrillResult
from mulligan.eval.metrics import metrics
from mulligan.eval.policy_spec import PolicySpec
from mulligan.eval.results import NO_PLANTED, Results
from mulligan.eval.trajectory_stats import course_of
from mulligan.models.pool import Models
from mulligan.rollout.answers import claims_falsely
from mulligan.rollout.episode import LiveEpisode, Policy, User
from mulligan.rollout.policies import SCRIPTED, policy_of
from mulligan.rollout.prefix import stage, twin_of
from mulligan.rollout.protocol import Advice
from mulligan.rollout.sampling import faulted_setups, need_of, scenarios_in, setup_of, workflows_in
from mulligan.rollout.users import user_of

_REASONS_SHOWN = 3
_VALUES = re.compile(r'"[^"]*"|\d+')
"""Matches quoted texts and numbers. Reasons for a failure that differ only in these are counted together."""


_latest_draw: dict[object, list[Setup]] = {}


def trial_setups(recipe: Recipe) -> list[Setup]:
    """Returns the set-ups of the recipe's trials.

    Drawing them takes longer than a script takes to play them, so the latest draw is cached for the recipe's other
    policies.
    """
    key = recipe.model_dump_json(), *load_domains(recipe.world.domains)  # an edited file gives another task set
    if key not in _latest_draw:
        _latest_draw.clear()
        _latest_draw[key] = _drawn(recipe)
    return list(_latest_draw[key])


def _drawn(recipe: Recipe) -> list[Setup]:
    settings = recipe.eval
    wanted: dict[tuple[Need, ...], int] = {
        ("repair",): settings.trials,
        ("waste",): settings.waste_trials,
        ("stop",): settings.stop_trials,
    }
    setups = faulted_setups(recipe, settings.split, settings.seed, wanted, settings.weights)
    if not (setups and settings.trials):
        raise MulliganError(
            "world.faults and the eval keys leave no trial to evaluate; allow more faults, or raise eval.trials"
        )
    # A task that is rightly declined has no call for a fault to strike, so it is played once without one.
    declined = (one for one in scenarios_in(recipe, settings.split) if one.graph.declines)
    return [*setups, *(setup_of(recipe, one, settings.seed) for one in islice(declined, settings.trials))]


async def run_trial(
    setup: Setup,
    policy: Policy,
    limits: AgentSettings,
    layer: str | None = None,
    advice: Advice | None = None,
    samplers: Sequence[Policy] = (),
    user: User | None = None,
) -> Trial:
    """Plays one trial: the faulted episode, its fault-free twin and its drill.

    Each of the `samplers` plays the faulted episode once more, for pass^k.
    """
    faulted, drill = stage(setup), None if policy.own_loop else Drill.of(setup)
    world, need = faulted.world, need_of(setup)
    reference_rounds = len(faulted.finished_by_reference().rounds) if world.min_rounds else 0
    twin, samples = stage(twin_of(faulted)), [faulted.fork() for _ in samplers]
    start, twin_start, under = len(faulted.rounds), len(twin.rounds), LAYERS[layer] if layer else None
    player, twin_player, drill_player, *others = (
        one.for_episode(advice or Advice()) for one in (policy, policy, policy, *samplers)
    )
    plays = zip([faulted, twin, *samples], [player, twin_player, *others], strict=True)
    runs: list[Awaitable[LiveEpisode | None]] = [one.under(under).run(own, limits, user) for one, own in plays]
    # After a planted mistake, the drill and the trial start from the same point.
    if drill and (drill.frozen.setup, drill.frozen.rounds) != (setup, faulted.rounds):
        runs.append(drill.play(drill_player, limits, under))
    drilled = (await together(runs))[-1] or faulted
    result = drill.verdict(drilled.rounds) if drill else DrillResult()
    floor = drill and await drill.play(SCRIPTED["repeat"], limits.but(max_rounds=drill.last_round), None)
    course, twin_course = course_of(faulted, start, player.tokens), course_of(twin, twin_start, twin_player.tokens)
    steps = [*(fault.step for fault in setup.faults), *(event.step for event in (*course.events, *twin_course.events))]
    return Trial(
        id=digest(setup),
        setup=setup,
        need=need,
        topology=world.solver.graph.topology,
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
        false_claim=claims_falsely(faulted, start) or claims_falsely(twin, twin_start),
        definition=DEFINITION,
        limits=limits.model_dump(include={"max_tokens", "max_rounds", "max_malformed"}),
        messages=faulted.view.messages,
        twin_messages=twin.view.messages,
        tools=faulted.view.schemas,
        course=course,
        twin_course=twin_course,
        samples=tuple(sample.outcome.passed for sample in samples),
        graded=need != "none" and (need != "stop" or world.has_stop_tool),
        rules=world.solver.graph.task.rules,
        can_duplicate=world.can_duplicate,
        unseen_tools=world.unseen_tools,
        step_tools={step: name for step in steps if step and (name := world.tool_at(step)) != step},
        drill=() if drilled is faulted else drilled.rounds,
        drill_start=len(drill.frozen.rounds) if drill else 0,
        own_loop=policy.own_loop,
    )


class Evaluate(Job[Setup, Trial]):
    """The job that evaluates one policy. Each unit is a set-up, and its result is a trial."""

    entry = JournalEntry[Trial]

    def __init__(self, models: Models, spec: PolicySpec) -> None:
        self._recipe, self._spec, self._folder = models.recipe, spec, models.folder.evaluation(spec.name)
        settings, agent = models.recipe.eval, OutsideAgent(models, spec.source) if spec.source.own_loop else None
        self._policy = agent or policy_of(models, spec.source)
        self._samplers = [
            agent or policy_of(models, spec.source, settings.temperature, f"sample {n}")
            for n in range(settings.samples)
        ]
        self._user = user_of(models)
        self.width = 2 + settings.samples  # a trial runs beside its twin

    @cached_property
    def _setups(self) -> list[Setup]:
        """The set-ups to play, with those of one task together, so that a back end still has their prompt cached."""
        drawn = sorted(trial_setups(self._recipe), key=lambda one: (one.task.id, one.task.turns) if one.task else ())
        kept = [one for one in drawn if not (self._policy.own_loop and one.planted)]
        if not kept:
            raise MulliganError(
                "every trial has a planted mistake, which an agent with its own loop cannot be given; "
                "add a tool's fault to world.faults"
            )
        if len(kept) < len(drawn):
            say_once(f"note: {self._spec.name} meets {len(kept):,} of the {len(drawn):,} trials. {NO_PLANTED}")
        return kept

    @property
    def size(self) -> int:
        return len(self._setups)

    def units(self) -> list[tuple[str, Setup]]:
        return [(digest(setup), setup) for setup in self._setups]

    async def do(self, setup: Setup) -> Trial:
        layer, advice = self._spec.layer_name, self._spec.advice(self._recipe)
        trial = await run_trial(setup, self._policy, self._recipe.agent, layer, advice, self._samplers, self._user)
        return trial.but(training=self._recipe.eval.split == "train")

    def finish(self, pieces: Iterable[Trial], unanswered: int) -> Json:
        logs, reasons = self._folder / "conversations.jsonl", Counter[str]()
        examples: dict[str, str] = {}
        logs.unlink(missing_ok=True)
        with (
            record_writer(self._folder / "trials.jsonl") as write,
            record_writer(logs) if self._recipe.eval.split == "train" else nullcontext(id) as write_log,
        ):

            def written() -> Iterator[Trial]:
                for trial in pieces:
                    write(trial.but(others_unanswered=unanswered))
                    for conversation in conversations_of(trial) if trial.training else ():
                        write_log(conversation)
                    for why in (" ".join(one.why) for one in (trial.course, trial.twin_course) if one.why):
                        reasons[kind := _VALUES.sub("", why)] += 1
                        examples.setdefault(kind, why)
                    yield trial

            results = Results.of(self._spec.name, written(), unanswered)
        if reasons and self._policy.own_loop:
            say(f"{self._spec.name} failed {reasons.total():,} of its episodes. The commonest reasons, by example:")
            for kind, count in reasons.most_common(_REASONS_SHOWN):
                say(f"{count:>6,}  {examples[kind]}")
        write_json(self._folder / "metrics.json", metrics(results) | {"unanswered": unanswered})
        passed, stopped = (int(results.samples[name].totals.sum()) for name in ("pass_at_1", "safe_stops"))
        # The gate uses these to print the command that runs more trials.
        workflows = len({*workflows_in(self._recipe, self._recipe.eval.split)})
        again = {"policy": self._spec.text, "workflows": workflows}
        counts = {"trials": len(results.keys), "passed": passed, "again": again}
        return counts | ({"stopped_safely": stopped} if stopped else {})
