"""Rows for the fair control: fault-free episodes, as many tokens as the recovery arm is trained on."""

from mulligan.agent.sampling import clean_setups
from mulligan.agent.staging import stage
from mulligan.core.recipe import Recipe
from mulligan.core.records import Episode
from mulligan.data_gen.rows import SftRow, folded_rows, prompt_columns, sequence_tokens, side
from mulligan.models.chat import ChatFormat


def episode_rows(episode: Episode, thinking: bool = False) -> list[SftRow]:
    """A row for each turn that was not planted."""
    return [
        SftRow(
            completion=side(round_.turn, index, thinking),
            trace={"episode": episode.id},
            **prompt_columns(episode, index, thinking),
        )
        for index, round_ in enumerate(episode.rounds)
        if not round_.planted
    ]


def control_rows(recipe: Recipe, chat: ChatFormat, tokens: float) -> list[SftRow]:
    """Whole episodes of the reference, until they come to at least `tokens`."""
    rows: list[SftRow] = []
    setups = clean_setups(recipe, "train", "control")
    while tokens > 0:
        more = episode_rows(stage(next(setups)).finished_by_reference().record(), chat.thinking)
        tokens -= sequence_tokens(folded_rows(more, chat))
        rows += more
    return rows
