"""Fills in a recipe's settings from the logs. Only the logs of the training split are used."""

from collections import defaultdict
from functools import lru_cache
from itertools import islice
from pathlib import Path

from mulligan.core.folder import RunFolder, content_hash
from mulligan.core.recipe import LogSettings, Recipe
from mulligan.envs.replay.cases import episodes_in
from mulligan.importers.findings import LogStatistics
from mulligan.importers.profile import Profile, logs_of

_SAMPLE = 2000
"""The most logs that are read. The limit is needed because every command does this."""


def trained_profile(logs: RunFolder, settings: LogSettings) -> Profile:
    return _profile(logs.root, settings.validation, settings.test, content_hash(logs.episodes))


@lru_cache(maxsize=8)
def _profile(root: Path, validation: float, test: float, content: str) -> Profile:
    found, groups = LogStatistics(), defaultdict[str, set[str]](set)
    for episode in islice(
        episodes_in(RunFolder(root), LogSettings(validation=validation, test=test), "train"), _SAMPLE
    ):
        assert episode.origin
        found.add(episode)
        if episode.messages[0]["role"] == "system":
            groups[episode.messages[0]["content"]].add(episode.origin.group)
    # If the prompts differ, a prompt that only one group has may hold that customer's record.
    shared = [prompt for prompt in groups if len(groups[prompt]) > 1 or len(groups) == 1]
    return found.profile(max(shared, key=lambda prompt: len(groups[prompt]), default=None))


def with_borrowed(recipe: Recipe, folder: RunFolder) -> Recipe:
    """Returns the recipe with the settings in `logs.borrow` taken from the logs, unless it sets them itself."""
    if not (logs := logs_of(recipe, folder)):
        return recipe
    for section, key in (("agent", "system_prompt"), ("generate", "weights"), ("world", "wording")):
        settings = getattr(recipe, section)
        if key in recipe.logs.borrow and not getattr(settings, key):
            recipe = recipe.but(**{section: settings.but(**{key: getattr(trained_profile(logs, recipe.logs), key)})})
    return recipe
