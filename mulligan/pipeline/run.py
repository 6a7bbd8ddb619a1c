"""A run: one recipe, one folder, and the stages between them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path

from mulligan.audit.cases import draw_cases
from mulligan.audit.job import Audit
from mulligan.audit.sheet import read_sheet, write_sheet
from mulligan.core.concurrency import wait_for
from mulligan.core.errors import MulliganError
from mulligan.core.files import AnyPath, read_json
from mulligan.core.folder import RunFolder, Shard
from mulligan.core.joining import with_candidates
from mulligan.core.methods import ARMS, CONTROL
from mulligan.core.progress import say
from mulligan.core.recipe import BATCH, SERVED, Recipe
from mulligan.core.recipe_file import load_recipe
from mulligan.core.records import Json
from mulligan.core.stage import Stage
from mulligan.core.stage_graph import audit_stage, probe_stage, stages
from mulligan.data_gen.build import build
from mulligan.data_gen.generate import Generate
from mulligan.envs.replay.borrowing import with_borrowed
from mulligan.eval.probe import Probe
from mulligan.pipeline.batches import read_batch, write_batch
from mulligan.pipeline.dry_run import estimate_usage, note_the_cap
from mulligan.pipeline.evaluation import Evaluation, default_policies, outside_suites
from mulligan.pipeline.export import export
from mulligan.pipeline.journal import has_shards, recover_stores
from mulligan.pipeline.policy_names import folder_name
from mulligan.pipeline.preflight import check_dry_run, check_sources, preflight, provide_tiny_model
from mulligan.pipeline.recipe_checks import check_generation
from mulligan.pipeline.rounds import round_folder, round_recipe
from mulligan.pipeline.runner import PlannedJob, Runner
from mulligan.pipeline.task_making import accept_tasks, make_tasks
from mulligan.pipeline.training import plan_arms, train_arms
from mulligan.report.choice import write_again
from mulligan.report.contents import ReportContents
from mulligan.rollout.finding import PLAYS
from mulligan.rubric.items import Rubric
from mulligan.rubric.judge import RULES
from mulligan.rubric.scoring import Scoring
from mulligan.train.export import MODEL_EXPORTS
from mulligan.train.viewer import view_row


class Run:
    """A run carries out the stages of one recipe in one folder. A stage whose output is up to date is skipped.

    `recipe` is a YAML file or the name of a shipped recipe, `out` defaults to `runs/RECIPE`, and `overrides` are
    `key=value` strings as on the command line. Every method raises `MulliganError` for what a user can put right.

        run = Run("quickstart", out="runs/mine", overrides=["train.control=true"])
        print(run.all()["dpo"]["pass_at_1"])
    """

    suites: dict[str, dict[str, Json]]
    """After `all`, the findings of those of the `conduct`, `logs`, `bfcl` and `regression` suites that it ran."""

    def __init__(self, recipe: AnyPath, out: AnyPath | None = None, overrides: Sequence[str] = ()) -> None:
        self._set_up(load_recipe(recipe, overrides), RunFolder.of(recipe, out))

    def _set_up(self, recipe: Recipe, folder: RunFolder) -> None:
        self.suites = {}
        self._report: ReportContents | None = None
        self._reporting = False
        recipe = with_borrowed(recipe, folder)
        self._recipe, self._folder, self._stages = recipe, folder, stages(folder, recipe)
        self._arms = recipe.train.arms

    @property
    def path(self) -> Path:
        """The run folder."""
        return self._folder.root

    def all(self) -> dict[str, Json]:
        """Run every stage in order, for each training round, and write the report. Returns what `evaluate` returns."""
        preflight(self._recipe, self._folder, self._arms)
        with self._report_kept_current(always=True):
            self._up_to_adapters()
            for number in range(2, self._recipe.train.rounds + 1):
                say(f"Round {number} of {self._recipe.train.rounds}")
                self._round(number)._probe()
                self._round(number)._up_to_adapters()  # anew, since its recipe's weights come from the probe
            results = self.evaluate() if self._recipe.eval.trials else {}
            if results and self._recipe.score.judge == RULES:  # it costs nothing
                self.evaluate_suite("rubric")
            suites = ["conduct"] * self._asks_about_conduct + outside_suites(self._recipe, self._folder)
            self.suites = {suite: self.evaluate_suite(suite) for suite in suites}
        return results

    @contextmanager
    def _report_kept_current(self, *, always: bool = False) -> Iterator[None]:
        """A report that is there is written again after the work, and removed if that stops with a stage changed."""
        if self._reporting or not (always or self._folder.report.exists()):
            yield
            return
        before, self._reporting = self._folder.manifest(), True
        try:
            yield
        except BaseException:
            if self._folder.manifest() != before:
                self._folder.report.unlink(missing_ok=True)
            raise
        finally:
            self._reporting = False
        self._report = write_again(self._folder)

    def make_tasks(self, policy: str | None = None, *, plays: int = PLAYS) -> dict[str, Json]:
        """Find known-good calls for the requests of the recipe's environments, and add them to their task files.

        Each request is played `plays` times by `policy`, which by default is the recipe's model, unless an imported log
        gives its calls. Other logs become tasks of their own. The result has these keys for each environment:

        - `file` is the task file, and `before` is the number of tasks that it had.
        - `made` has the ids of the new tasks, and `without_writes` has the user's lines of those that change nothing.
        - `splits` has the number of tasks in each split, and `unconfirmed` has the ids that are not accepted yet.
        - `left_out` has the `id`, `reason` and `detail` of each request or log that gave no task.
        - `record` is the file in the run folder that records this work.
        """
        return make_tasks(self._recipe, self._folder, policy, plays)

    def accept_tasks(self, ids: Sequence[str]) -> list[str]:
        """Confirm the proposed goals of these tasks, or of every task with "all". Returns the ids that it confirmed."""
        return accept_tasks(self._recipe, [ids] if isinstance(ids, str) else ids)

    def generate(self, *, shard: str | None = None) -> Json:
        """Play episodes and gather candidate turns, or gather them for imported episodes. Returns the counts.

        With a `shard` such as "0/8", it does only that part, and leaves the writing of the files to `merge`.
        """
        if shard and (batched := self._stages["generate"].batched):
            raise MulliganError(f"{min(batched)} answers through a batch, which spans all episodes; use no shard")
        check_generation(self._data_job("generate")[0])
        return self._data_stage("generate") if shard is None else self._shard("generate", Shard.parse(shard))

    def score(self, *, shard: str | None = None) -> Json:
        """Score every candidate against the rubric. Returns the counts, and each dimension's mean under `means`."""
        return self._data_stage("score") if shard is None else self._shard("score", Shard.parse(shard))

    def write_batch(
        self, path: AnyPath, command: str = "score", *, labels: AnyPath | None = None, policies: Sequence[str] = ()
    ) -> dict[Path, int]:
        """Write a command's open requests for OpenAI's Batch API, one model to a file. Returns each file's count.

        `command` is `generate`, `score`, `audit`, or `conduct` for that suite on some `policies`. A reply in `generate`
        leads to its episode's next request, so alternate with `read_batch` until this method returns no file.
        """
        with self._folder.locked():
            return write_batch(self._batch_jobs(command, labels, policies), Path(path).expanduser())

    def read_batch(
        self,
        paths: Sequence[AnyPath],
        command: str = "score",
        *,
        labels: AnyPath | None = None,
        policies: Sequence[str] = (),
    ) -> Json:
        """Take in the replies of one or more rounds, from .jsonl or .jsonl.gz files, for that command to use.

        Counts the replies that were `read`, were `known`, `failed` or are for `other` requests, and the requests that
        are still `open`. A count of zero is left out.
        """
        with self._folder.locked():
            jobs = self._batch_jobs(command, labels, policies)
            return dict(read_batch(jobs, [Path(path).expanduser() for path in paths]))

    def merge(self) -> Json:
        """Write the files of the stage whose shards have all finished. Returns its counts."""
        with self._folder.locked():
            name = "generate" if self._stages["generate"].why_due() else "score"
            planned, make = self._data_job(name)
            if has_shards(planned):
                Runner(planned, make).merge()
            elif name == "generate" or any(self._folder.cache().glob("shards/*/work/score/*.sqlite")):
                raise MulliganError(f"no shard of {name} in {self.path} was run with this recipe and these overrides")
            else:
                say("There is nothing to merge.")
                return {}
        return self._stages[name].counts

    def build(self) -> Json:
        """Write the SFT rows, the DPO pairs and their data card. Returns the counts."""
        with self._report_kept_current(), self._folder.locked():
            provide_tiny_model(self._recipe, self._folder)
            self._stages["build"].run(partial(build, self._recipe, self._folder))
        return self._stages["build"].counts

    def train(self, arms: Sequence[str] = ()) -> dict[str, Json]:
        """Train the arms of `train.method`, and `clean` if the recipe asks; or only `arms`. Returns their counts."""
        chosen = self._chosen(arms)
        with self._report_kept_current():
            train_arms(chosen)
        return {stage.name: stage.counts for stage in chosen}

    def plan_training(self, arms: Sequence[str] = ()) -> dict[str, Json]:
        """Return the rows, lengths, tokens, steps and memory that each arm would take, without loading weights."""
        return plan_arms(self._chosen(arms))

    def view_row(self, data: str = "sft", line: int = 1) -> Json:
        """Return one row of `data/DATA.jsonl` as the trainer sees it.

        The result has the row's `trace`, and its `sides` as pieces of text that are marked as `trained` or not.
        """
        return view_row(self._recipe, self._folder, data, line)

    def evaluate(self, policies: Sequence[str] = ()) -> dict[str, Json]:
        """Evaluate policies, by default the base model, `eval.baselines` and the run's adapters.

        Returns each one's metrics by name. `base+prompt` is the base model with a recovery prompt, and `dpo+B6` is
        `dpo` on top of that retry layer. By default a later round's `dpo` and `clean` are evaluated too, as `dpo@2`.
        """
        return self._evaluate(policies, None)

    def serve(self, name: str = "agent") -> dict[str, Json]:
        """Offer the trials to an agent of your own, over MCP on loopback. Returns what `evaluate` does."""
        if self._recipe.runtime.ray.address:
            raise MulliganError("trials are served from this process alone; set runtime.ray.address=null")
        return self._evaluate([SERVED + name], None)

    def evaluate_suite(self, suite: str, policies: Sequence[str] = ()) -> dict[str, Json]:
        """Run one suite, and return each policy's findings.

        The suites are `decisions`, `logs`, `bfcl`, `regression`, `conduct`, `rubric`, `reflection`, `memory` and
        `forecast`.
        """
        return self._evaluate(policies, suite)

    def audit(self, *, labels: AnyPath | None = None) -> Json:
        """Test the recipe's judge on turns with known flaws, and against a label sheet. Returns the findings."""
        planned, make = self._audit_job(labels)
        with self._folder.locked():
            check_sources(self._recipe, self._folder, self._recipe.score.judge, self._recipe.audit.second_judge)
            Runner(planned, make).run()
        found: Json = read_json(planned.outputs[-1])
        return found

    def write_label_sheet(self, path: AnyPath) -> int:
        """Write a blank CSV sheet of the run's candidates, or of audit cases if it has none. Returns its rows."""
        recipe, folder, rubric = self._recipe, self._folder, Rubric.load(self._recipe.score.rubric)
        drawn = ((case.episode, list(case.turns.values())) for case in draw_cases(recipe, rubric))
        with folder.locked():
            groups = with_candidates(folder) if folder.candidates.exists() else drawn
            turns = ((episode, candidate) for episode, candidates in groups for candidate in candidates)
            return write_sheet(Path(path).expanduser(), folder, rubric, turns, recipe.audit.sheet_rows)

    def export(self, format: str, *, to: AnyPath | None = None, arm: str | None = None) -> Json:
        """Write the model as `adapter` or `merged`, or the data as `parquet`, `hub`, `openai` or `pararecover`.

        The model is the last one trained, unless `arm` names another. For it this returns the `serve` command and
        the `model` name that it serves, and for data the rows of each file. `to` is a new or empty folder. By default
        it is `export/FORMAT` in the run folder, which is replaced.
        """
        rounds = self._recipe.train.rounds
        run = self._round(rounds) if rounds > 1 and format in MODEL_EXPORTS else self
        return export(run._recipe, run._folder, format, arm, Path(to) if to else None)

    def dry_run(
        self,
        command: str = "run",
        *,
        policies: Sequence[str] = (),
        suite: str | None = None,
        labels: AnyPath | None = None,
    ) -> list[Json]:
        """Estimate what `run`, `generate`, `score`, `eval` or `audit` would ask of each model, and ask nothing.

        Returns, for each `stage` and `model`, the `requests`, `prompt_tokens` and `completion_tokens`, and where the
        model has a price, the `cost` and the `cost_at_max_tokens`.
        """
        plans: dict[str, Callable[[], list[PlannedJob]]] = {
            "run": self._run_jobs,
            "generate": lambda: [self._data_job("generate")],
            "score": lambda: [self._data_job("generate"), self._data_job("score")],
            "eval": lambda: self._evaluation(policies, suite).planned(),
            "audit": lambda: [self._audit_job(labels)],
        }
        if command not in plans:
            raise MulliganError(f"'{command}' has no dry run; {', '.join(plans)} have")
        if self._recipe.train.rounds > 1 and command == "run":
            say(f"note: this is the first of {self._recipe.train.rounds} rounds, and each later one may cost more")
        with self._folder.locked() if self._folder.cache().exists() else nullcontext():
            lines = wait_for(estimate_usage(plans[command]()))
            note_the_cap(lines, self._recipe.runtime.max_cost, self._folder)
        return lines

    def _chosen(self, arms: Sequence[str]) -> list[Stage]:
        if unknown := [arm for arm in arms if arm not in self._arms]:
            hint = "set train.control=true" if unknown[0] == CONTROL else f"train.method has {', '.join(self._arms)}"
            raise MulliganError(f"this run has no arm '{unknown[0]}'; {hint}")
        return [self._stages[arm] for arm in self._arms if arm in arms or not arms]

    def _round(self, number: int) -> "Run":
        return run_in(round_recipe(self._recipe, self._folder, number), round_folder(self._folder, number))

    def _probe(self) -> None:
        with self._folder.locked():
            provide_tiny_model(self._recipe, self._folder)
            Runner(probe_stage(self._folder, self._recipe), Probe).run()

    def _up_to_adapters(self) -> None:
        if self._recipe.train.builds:
            # A late answer would change the data, and so throw away the training that was done on it.
            self._data_stage("generate", ask_again=self._stages[self._arms[0]].pending())
            self._data_stage("score", ask_again=self._stages[self._arms[0]].pending())
            self.build()
        self.train()

    @property
    def _trained(self) -> list[str]:
        return [arm for arm in ARMS if arm in self._arms and self._folder.adapter(arm).exists()]

    def _data_job(self, name: str) -> PlannedJob:
        if self._folder.imported == "bfcl":
            raise MulliganError(f"{self.path} holds BFCL tasks, which are only for `mulligan eval --suite bfcl`")
        return self._stages[name], Scoring if name == "score" else Generate

    def _run_jobs(self) -> list[PlannedJob]:
        """What `all` would ask of models: for the data, and in those evaluations in which a served one has a part."""
        recipe = self._recipe
        check_dry_run(recipe, self._folder)
        jobs = [self._data_job("generate"), self._data_job("score")] * recipe.train.builds
        for suite in [None] * bool(recipe.eval.trials) + [*outside_suites(recipe, self._folder)]:
            jobs += self._evaluation(default_policies(recipe, self._arms, suite), suite).billed()
        if self._asks_about_conduct:
            jobs += self._evaluation(default_policies(recipe, self._arms, "conduct"), "conduct").foreseen()
        return jobs

    def _batch_jobs(self, command: str, labels: AnyPath | None, policies: Sequence[str]) -> list[PlannedJob]:
        if command == "conduct":
            return self._evaluation(policies, command).planned()
        if command not in ("generate", "score", "audit"):
            raise MulliganError(f"'{command}' has no batches; generate, score, audit and the conduct suite have")
        if command == "generate":
            check_generation(self._stages[command], by_files=True)
            provide_tiny_model(self._recipe, self._folder)
        return [self._audit_job(labels) if command == "audit" else self._data_job(command)]

    @property
    def _asks_about_conduct(self) -> bool:
        """A judge that works through batches cannot be asked in a run, so the verdict says how to ask it."""
        judge = self._recipe.resolved(self._recipe.score.judge)
        return bool(self._recipe.eval.trials) and judge != RULES and judge.url != BATCH

    def _evaluation(self, policies: Sequence[str], suite: str | None) -> Evaluation:
        chosen = policies or default_policies(self._recipe, self._trained, suite)
        return Evaluation(self._recipe, self._folder, chosen, suite)

    def _evaluate(self, policies: Sequence[str], suite: str | None) -> dict[str, Json]:
        with self._report_kept_current():
            results = self._evaluation(policies, suite).run()
            for number in () if policies else range(2, self._recipe.train.rounds + 1):
                later = self._round(number)
                if trained := [arm for arm in later._trained if arm in (CONTROL, self._recipe.train.method[-1])]:
                    results |= {f"{arm}@{number}": found for arm, found in later._evaluate(trained, suite).items()}
        return results

    def _audit_job(self, labels: AnyPath | None) -> PlannedJob:
        name, sheet = folder_name(self._recipe.score.judge), Path(labels).expanduser() if labels else None
        rows = read_sheet(sheet, self._folder, Rubric.load(self._recipe.score.rubric)) if sheet else []
        return audit_stage(self._folder, self._recipe, name, sheet), partial(Audit, name=name, labels=rows)

    def _data_stage(self, name: str, *, ask_again: bool = True) -> Json:
        with self._folder.locked():
            provide_tiny_model(self._recipe, self._folder)
            Runner(*self._data_job(name)).run(ask_again=ask_again)
        return self._stages[name].counts

    def _shard(self, name: str, shard: Shard) -> Json:
        planned, make = self._data_job(name)
        with self._folder.locked(shard):
            with self._folder.startup_lock():
                provide_tiny_model(self._recipe, self._folder)
                recover_stores(planned)
            planned.check_needs()
            if planned.why_due() is None:
                say(f"{name}: up to date")
                return {}
            counts = Runner(planned, make).run_shard(shard)
        say(f"{name}, shard {shard}: episodes {counts['episodes']:,}, unanswered {counts['unanswered']:,}")
        return counts


def run_in(recipe: Recipe, folder: RunFolder) -> Run:
    """A run of a recipe that is made from another, and so has no file."""
    run = Run.__new__(Run)
    run._set_up(recipe, folder)
    return run


@contextmanager
def reported(run: Run) -> Iterator[None]:
    """As the commands do: writes the report after the work, even a first one."""
    with run._report_kept_current(always=True):
        yield


def point_to_report(run: Run, first: Callable[[ReportContents], None] = lambda found: None) -> None:
    """Says where the report is that the run has just written."""
    assert run._report
    first(run._report)
    say(f"The report is {run._folder.report}")
