"""From what a recipe calls a model to a back end."""

from pathlib import Path

from mulligan.core.errors import MulliganError
from mulligan.core.folder import RunFolder
from mulligan.core.recipe import ARMS, Recipe, Source
from mulligan.models.backend import Backend
from mulligan.models.chat import ChatFormat
from mulligan.models.loading import adapter_base, load_config


def student_format(recipe: Recipe, folder: RunFolder) -> ChatFormat:
    calls = recipe.agent.protocol == "tools"
    return ChatFormat.load(folder.base_model(recipe), calls=calls, compact=recipe.template == "compact")


def locate(source: Source, recipe: Recipe, folder: RunFolder) -> tuple[str, str | None]:
    """The base model and adapter behind a local source. Fails here, before any weights load, if there is none."""
    model, adapter = source.name, None
    if source.name == "base":
        model = folder.base_model(recipe)
    elif source.name in ARMS:
        model, adapter = folder.base_model(recipe), str(folder.adapter(source.name))
        if not adapter_base(adapter):
            raise MulliganError(f"there is no adapter in {adapter}; run `mulligan train` first")
        entry = folder.manifest().stages.get(source.name)
        if entry and entry.settings["model"] != recipe.model:
            raise MulliganError(f"{adapter} was trained on {entry.settings['model']}, not on {recipe.model}")
    elif base := adapter_base(source.name):
        model, adapter = base, source.name
    load_config(model)
    return model, adapter


def open_backend(source: Source, recipe: Recipe, folder: RunFolder, *, calls: bool) -> Backend:
    if source.url:
        from mulligan.models.server import ServerBackend

        return ServerBackend(source, recipe.runtime)
    from mulligan.models.local import LocalBackend

    model, adapter = locate(source, recipe, folder)
    saved = adapter if adapter and (Path(adapter) / "tokenizer_config.json").exists() else None
    compact = recipe.template == "compact" and not saved and (calls or source.name == "base")
    return LocalBackend(model, adapter, ChatFormat.load(saved or model, calls=calls, compact=compact), recipe.runtime)
