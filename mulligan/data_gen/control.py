"""Rows for the fair control: fault-free episodes, as many tokens as the recovery arm is trained on."""

from collections.abc import Iterable

from mulligan.core.errors import MulliganError
from mulligan.core.files import read_records
from mulligan.core.folder import RunFolder
from mulligan.core.recipe import Recipe
from mulligan.core.records import Episode, Json
from mulligan.data_gen.rows import SftRow, examples_of, folded_rows, prompt_columns, sequence_tokens, side
from mulligan.envs.replay.cases import clean_rounds, episodes_in
from mulligan.models.chat import ChatFormat
from mulligan.rollout.prefix import stage
from mulligan.rollout.sampling import Outages, clean_setups, scenarios_in


def episode_rows(episode: Episode, thinking: bool = False, rounds: Iterable[int] | None = None) -> list[SftRow]:
    """A row for each of these rounds, or else for each that was not planted."""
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
    """Clean turns of the logs, until they come to `tokens` or there are no more. Also returns their tokens."""
    rows: list[SftRow] = []
    total = 0
    for episode in episodes_in(logs, recipe.logs, "train"):
        if total >= tokens:
            break
        more = episode_rows(episode, chat.thinking, clean_rounds(episode))
        more = [row for row in more if sequence_tokens(examples_of(row, chat)) <= recipe.build.max_length]
        total += sequence_tokens(folded_rows(more, chat))
        rows += more
    return rows, total


def control_rows(recipe: Recipe, chat: ChatFormat, tokens: float) -> list[SftRow]:
    """Whole episodes of the reference, until they come to at least `tokens`.

    Where it has no words, they are single user turns without their answers, so that no script's words are in a row.
    """
    rows: list[SftRow] = []
    setups, outages = clean_setups(recipe.but(world=recipe.world.but(episode="turn")), "train", "control"), Outages()
    if tokens > 0 and not any(scenario.has_reference for scenario in scenarios_in(recipe, "train")):
        raise MulliganError("train.control needs tasks with known-good calls")
    while tokens > 0:
        with outages.survived():
            live = stage(next(setups)).finished_by_reference()
            calls = range(
                next((at for at, round_ in enumerate(live.rounds) if not round_.turn.calls), len(live.rounds))
            )
            more = episode_rows(live.record(), chat.thinking, None if live.world.guide.speaks else calls)
            tokens -= sequence_tokens(folded_rows(more, chat))
            rows += more
    return rows


def own_answers(folder: RunFolder) -> list[SftRow]:
    """The student's words in an environment's fault-free episodes. A control without them would learn only to call."""

    def wanted(trace: Json) -> bool:
        own = trace.get("completion_source") == "student" and trace.get("episode") in clean
        return own and not trace.get("recovery")

    clean = {e.id for e in read_records(folder.generated, Episode) if e.setup and e.setup.task and not e.setup.faults}
    return [row for row in read_records(folder.rows("sft"), SftRow) if wanted(row.trace)] if clean else []
