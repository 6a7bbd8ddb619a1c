"""This module tokenizes an arm's rows, groups them into units for batching, and holds out some for validation."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from mulligan.core.errors import MulliganError
from mulligan.core.files import read_records
from mulligan.core.folder import RunFolder
from mulligan.core.hashing import digest, rng_of
from mulligan.core.methods import DPO, SFT, method_of
from mulligan.core.progress import say
from mulligan.core.recipe import Recipe
from mulligan.data_gen.control import generated_control_rows, logged_control_rows
from mulligan.data_gen.mixing import MIXED_IN
from mulligan.data_gen.rows import DpoRow, Example, Row, SftRow, examples_of, folded, folded_rows, sequence_tokens
from mulligan.importers.profile import logs_of
from mulligan.models.chat import ChatFormat
from mulligan.train.prefixes import header_key, header_of, tree_tokens
from mulligan.train.token_file import TokenFile
from mulligan.train.token_weights import with_weights

Unit = list[Example]
"""A unit is what `batch_size` counts.

In DPO it is a pair. In SFT it is all the sequences of an episode, or one sequence if prefixes are not shared.
"""


@dataclass
class Part:
    """A part holds the tokenized training rows or validation rows, grouped by episode and then by decision."""

    episodes: dict[str, dict[str, list[Unit]]] = field(default_factory=lambda: defaultdict(lambda: defaultdict(list)))
    unreasoned: int = 0
    """This counts the rows whose target has no reasoning."""
    logged: set[str] = field(default_factory=set)
    """These are the ids of the episodes that come from logs."""
    tasks: dict[str, str] = field(default_factory=dict)
    """This maps each episode of an environment to its task. Episodes of one task share most of their tokens."""
    tokens: TokenFile = field(default_factory=TokenFile)

    def add(self, row: Row, chat: ChatFormat) -> None:
        examples = examples_of(row, chat)
        if isinstance(row, SftRow):
            examples = [with_weights(example, row, chat) for example in examples]
        self.episodes[_episode(row)][digest(row.prompt)].append([*map(self.tokens.stored, examples)])
        self.unreasoned += not next(iter(row.sides.values()))[0].get("reasoning_content")
        if row.trace.get("workflow") == "logs":
            self.logged.add(_episode(row))
        elif task := row.trace.get("task"):
            self.tasks[_episode(row)] = f"{row.trace.get('workflow')}/{task}"

    def of_logs(self) -> "Part":
        episodes = {name: decisions for name, decisions in self.episodes.items() if name in self.logged}
        return Part(episodes, tokens=self.tokens)

    @property
    def rows(self) -> list[Unit]:
        return [row for decisions in self.episodes.values() for rows in decisions.values() for row in rows]

    @property
    def most_rows_a_decision(self) -> int:
        return max(len(rows) for decisions in self.episodes.values() for rows in decisions.values())

    def sft_units(self, most_tokens: int | None, batch_size: int = 1, seed: int = 0) -> list[Unit]:
        """Returns the SFT units, in an order that keeps a task's episodes in the same batches.

        An episode is split into several units where its tree would have more than `most_tokens` beyond its first
        prompt. With None, every sequence is a unit of its own.
        """
        units = {
            name: [[[*map(self.tokens.stored, unit)]] for unit in _split(decisions, most_tokens)]
            for name, decisions in self.episodes.items()
        }
        return self._in_batches(units, batch_size, seed)

    def dpo_units(self, batch_size: int, seed: int) -> list[Unit]:
        """Returns the pairs, in an order that keeps a task's pairs in the same batch, or at least a decision's.

        A batch computes the history up to its latest decision, so an episode's late decisions go into the same one.
        """
        episodes = {name: sorted(own.values(), key=_history, reverse=True) for name, own in self.episodes.items()}
        return self._in_batches(episodes, batch_size, seed)

    def _in_batches(self, episodes: dict[str, list[list[Unit]]], size: int, seed: int) -> list[Unit]:
        by_task: dict[str, list[list[Unit]]] = defaultdict(list)
        for name, groups in episodes.items():
            by_task[self.tasks.get(name, name)] += groups
        runs = [run for groups in by_task.values() for run in _runs(groups, size)]
        rng_of(seed, "pairs").shuffle(runs)
        keys = [header_key(run[0]) for run in runs]
        counts, by_header = Counter(keys), defaultdict(list)
        for key, run in zip(keys, runs, strict=True):
            by_header[key if counts[key] > size else None].append(run)
        batches = [batch for alike in by_header.values() for batch in _packed(alike, size)]
        return [unit for batch in sorted(batches, key=lambda batch: len(batch) < size) for unit in batch]


def _history(rows: list[Unit]) -> int:
    """Returns the length of the prompt that a decision's rows share."""
    return len(rows[0][0].input_ids) - rows[0][0].labelled


def _split(decisions: dict[str, list[Unit]], most_tokens: int | None) -> list[Unit]:
    first, *rest = folded(example for rows in decisions.values() for (example,) in rows)
    units, opening = [[first]], header_of([first, *rest]) if rest and most_tokens else 0
    for example in rest:
        if most_tokens and tree_tokens([*units[-1], example]) <= opening + most_tokens:
            units[-1].append(example)
        else:
            units.append([example])
    return units


def _packed(runs: list[list[Unit]], size: int) -> list[list[Unit]]:
    """Packs whole runs of units into batches of at most `size`, leaving little room unused."""
    batches: list[list[Unit]] = []
    with_room: dict[int, list[list[Unit]]] = defaultdict(list)
    for run in sorted(runs, key=len, reverse=True):
        if room := next((room for room in range(len(run), size) if with_room[room]), None):
            batch = with_room[room].pop()
        else:
            batches.append(batch := [])
        batch += run
        with_room[size - len(batch)].append(batch)
    return batches


def _runs(groups: Iterable[list[Unit]], size: int) -> list[list[Unit]]:
    """Joins groups of units into runs of at most `size`. A group is split only if it is larger than that."""
    runs: list[list[Unit]] = [[]]
    for units in groups:
        for start in range(0, len(units), size):
            piece = units[start : start + size]
            if len(runs[-1]) + len(piece) > size:
                runs.append([])
            runs[-1] += piece
    return runs


def _episode(row: Row) -> str:
    """Returns the id by which a row is grouped with the others of its episode or tree.

    A log and its copies with a planted mistake share an id. A row without a trace is grouped by its first messages.
    """
    return str(row.trace.get("log") or row.trace.get("tree") or row.trace.get("episode") or digest(row.prompt[:2]))


@dataclass(frozen=True)
class ArmData:
    training: Part
    validation: Part


def split_rows(rows: Iterable[Row], chat: ChatFormat, share: float = 0, folder: Path | None = None) -> ArmData:
    """Tokenizes rows, and holds out about `share` of their episodes for validation.

    Whether an episode is held out depends on its id alone, so SFT never trains on what DPO validates on.

    The tokens are mapped from files in `folder`. The temporary folder, which is the default, may itself be in memory.
    """
    tokens = TokenFile(folder)
    data = ArmData(Part(tokens=tokens), Part(tokens=tokens))
    for row in rows:
        held_out = rng_of("validation", _episode(row)).random() < share
        (data.validation if held_out else data.training).add(row, chat)
    return data


def row_file(folder: RunFolder, arm: str) -> tuple[Path, type[SftRow] | type[DpoRow]]:
    return folder.rows(arm), DpoRow if method_of(arm).paired else SftRow


def _read(arm: str, recipe: Recipe, folder: RunFolder, chat: ChatFormat) -> ArmData:
    path, kind = row_file(folder, arm)
    rows: Iterable[Row] = read_records(path, kind)
    return split_rows(rows, chat, recipe.train.validation, folder.root)


def recovery_data(arm: str, recipe: Recipe, folder: RunFolder, chat: ChatFormat) -> ArmData:
    data, path = _read(arm, recipe, folder, chat), folder.rows(arm)
    if data.training.episodes:
        return data
    if data.validation.episodes:
        raise MulliganError(f"train.validation holds out every row of {path}; lower it")
    raise MulliganError(f"{path} has no rows; {path.with_name('README.md')} says why each was left out")


def control_data(recipe: Recipe, folder: RunFolder, chat: ChatFormat) -> tuple[list[SftRow], ArmData]:
    """Returns the control's rows and data, with as many tokens as SFT and DPO train on together.

    The count includes prompts and both sides of each pair, shared or not. As many of the tokens come from logs as in
    those arms, if the logs have enough clean turns. The control has the same rows of `build.mix_file` as `sft`, and the
    same validation rows.
    """
    sft, train = recovery_data(SFT.name, recipe, folder, chat), recipe.train
    pairs = _read(DPO.name, recipe, folder, chat) if DPO.name in train.method else split_rows([], chat)

    def tokens_an_epoch(targets: Part, preferred: Part) -> float:
        tokens = sum(map(sequence_tokens, targets.sft_units(None))) * train.sft.epochs
        return (tokens + sum(map(sequence_tokens, preferred.rows)) * train.dpo.epochs) / train.sft.epochs

    logs, logged = logs_of(recipe, folder), tokens_an_epoch(sft.training.of_logs(), pairs.training.of_logs())
    rows, found = logged_control_rows(recipe, logs, chat, logged) if logs else ([], 0)
    if found < logged:
        say(f"note: the logs' clean turns give the control {found:,} of {logged:,.0f} tokens; the rest is from tasks")
    rows += (
        mixed := [row for row in read_records(folder.rows("sft"), SftRow) if row.trace.get("workflow") == MIXED_IN]
    )
    left = tokens_an_epoch(sft.training, pairs.training) - found - sequence_tokens(folded_rows(mixed, chat))
    rows += generated_control_rows(recipe, folder, chat, left)
    return rows, ArmData(split_rows(rows, chat, folder=folder.root).training, sft.validation)
