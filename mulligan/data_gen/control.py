"""This module makes the fair control's rows: fault-free turns, with as many tokens as the recovery arms train on."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import chain, cycle

from mulligan.core.errors import MulliganError
from mulligan.core.files import read_records
from mulligan.core.folder import RunFolder
from mulligan.core.history import CHARACTERS_A_TOKEN
from mulligan.core.progress import say
from mulligan.core.recipe import Recipe
from mulligan.core.records import Episode
from mulligan.data_gen.rows import SftRow, folded_rows, prompt_columns, sequence_tokens, side, why_unfit
from mulligan.envs.replay.cases import clean_rounds, episodes_in, fitting
from mulligan.models.chat import ChatFormat


def episode_rows(episode: Episode, thinking: bool = False, rounds: Iterable[int] | None = None) -> list[SftRow]:
    """Returns an SFT row for each of the given `rounds`, or by default for each round that was not planted."""
    unplanted = (index for index, round_ in enumerate(episode.rounds) if not round_.planted)
    return [
        SftRow(
            completion=side(episode.rounds[index].turn, index, thinking),
            trace={"episode": episode.id},
            **prompt_columns(episode, index, thinking),
        )
        for index in (unplanted if rounds is None else rounds)
    ]


def logged_control_rows(recipe: Recipe, logs: RunFolder, chat: ChatFormat, tokens: float) -> tuple[list[SftRow], int]:
    """Returns rows of the logs' error-free turns, and their number of tokens.

    Whole logs are added until the rows reach `tokens` or no log is left.
    """
    rows: list[SftRow] = []
    total = 0
    for episode in episodes_in(logs, recipe.logs, "train"):
        if total >= tokens:
            break
        episode = fitting(episode, recipe.build.max_length * CHARACTERS_A_TOKEN)
        more = episode_rows(episode, chat.thinking, clean_rounds(episode))
        more = [row for row in more if not why_unfit(row, chat, recipe.build.max_length)]
        total += sequence_tokens(folded_rows(more, chat))
        rows += more
    return rows, total


def generated_control_rows(recipe: Recipe, folder: RunFolder, chat: ChatFormat, tokens: float) -> list[SftRow]:
    """Returns the rows of the generated fault-free episodes, repeated until they have at least `tokens` tokens.

    These include the twins, which are the faulted episodes played again without their faults. Data that is made of
    calls alone has no twins.
    """
    episodes: dict[str, list[SftRow]] = defaultdict(list)
    twins = folder.rows("twins")  # a run that an earlier release stored may have no twins
    files = [folder.rows("sft"), *[twins] * (recipe.has_twins and twins.exists())]
    for row in chain.from_iterable(read_records(file, SftRow) for file in files):
        if row.trace.get("faults") == "none" and not row.trace["recovery"] and "/" in row.trace["workflow"]:
            episodes[row.trace["episode"]].append(row)
    if tokens > 0 and not episodes:
        raise MulliganError("train.control has no fault-free episode with a target; raise generate.clean_episodes")
    sized = [(name, episodes[name], sequence_tokens(folded_rows(episodes[name], chat))) for name in sorted(episodes)]
    rows: list[SftRow] = []
    for number, (name, more, size) in enumerate(cycle(sized)):
        if tokens <= 0:
            if number > len(sized):
                say(f"note: for as many tokens, the control sees each episode {number / len(sized):.1f} times an epoch")
            break
        rows += [
            row.but(trace=row.trace | dict.fromkeys(("episode", "tree"), f"{name}-{number // len(sized)}"))
            for row in more
        ]
        tokens -= size
    return rows
