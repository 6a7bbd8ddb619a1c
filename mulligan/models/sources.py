"""From what a recipe calls a model to a back end."""

from collections.abc import Sequence
from pathlib import Path

from mulligan.core.errors import MulliganError
from mulligan.core.folder import RunFolder
from mulligan.core.hashing import digest
from mulligan.core.methods import ARMS
from mulligan.core.progress import say_once
from mulligan.core.recipe import BATCH, VLLM_KEYS, Recipe, RuntimeSettings, Source
from mulligan.models.adaptations import ADAPTATIONS, NO_WORDS, ONE_CALL
from mulligan.models.backend import Backend, Request
from mulligan.models.chat import ChatFormat, template_options
from mulligan.models.concessions import TEMPLATE_FIELD
from mulligan.models.engines import Weights
from mulligan.models.loading import adapter_base, load_config, require_model, weights_hash
from mulligan.models.pricing import LIMIT_FIELDS
from mulligan.models.row_format import RowFormat, UnknownFormat
from mulligan.models.served_models import is_watched


def student_format(recipe: Recipe, folder: RunFolder) -> ChatFormat:
    """How the recipe's model renders messages and parses replies."""
    calls, compact = recipe.agent.protocol == "tools", recipe.template == "compact"
    require_model(model := folder.base_model(recipe))
    chat = ChatFormat.load(model, calls=calls, compact=compact, thinking=recipe.thinking)
    if recipe.thinking and not chat.renders_reasoning:
        raise MulliganError(f"thinking is on, and the chat template of {recipe.model} has no place for reasoning")
    if chat.swapped:
        say_once(
            f"note: the chat template of {recipe.model} has no place for tool calls, so Mulligan's compact one is "
            "used. `base` has never seen it, and its scores may understate the model."
        )
    elif limits := [ADAPTATIONS[name] for name in chat.adaptations if name in (ONE_CALL, NO_WORDS)]:
        first = ". Of parallel calls in a target, the first is trained" * (ONE_CALL in chat.adaptations)
        say_once(f"note: the chat template of {recipe.model} takes {' and '.join(limits)}{first}.")
    return chat


def row_format(recipe: Recipe, folder: RunFolder) -> RowFormat:
    """What `build` measures and checks rows with: the model's own format, unless it is served or there is none."""
    if recipe.has_weights:
        return student_format(recipe, folder)
    say_once(
        "note: without a tokenizer, lengths are estimated and no chat template checks the rows; for exact ones, set "
        "model to a Hub id or folder, and generate.student to " + ("the served model" if recipe.student else "null")
    )
    return UnknownFormat(recipe.thinking)


def is_student(source: Source, recipe: Recipe) -> bool:
    """Whether a served model has the student's name."""
    return source.name == recipe.model_name or bool(recipe.student and source.name == recipe.student.name)


def as_policy(source: Source, recipe: Recipe) -> Source:
    """The source with the recipe's `thinking`, which is for policies and not for judges.

    Of served models only the student is told, since OpenAI's API refuses the field. Its `options` have the last word.
    A batch cannot learn from a refusal, so it has the field only where thinking is on.
    """
    source = recipe.resolved(source)
    told = is_student(source, recipe) if source.url else recipe.thinking
    if source.url == BATCH and not recipe.thinking:
        return source
    options = {TEMPLATE_FIELD: template_options(recipe.thinking)} | (source.options or {})
    if isinstance(own := options[TEMPLATE_FIELD], dict):
        options[TEMPLATE_FIELD] = template_options(recipe.thinking) | own
    return source.but(options=options) if told else source


def check_adapter(folder: RunFolder, arm: str, recipe: Recipe) -> None:
    """Fails unless the folder has this adapter, trained for the recipe's model and thinking."""
    adapter, entry = folder.adapter(arm), folder.manifest().stages.get(arm)
    if not adapter_base(str(adapter)):
        raise MulliganError(f"there is no adapter in {adapter}; run `mulligan train` first")
    if entry and entry.settings["model"] != recipe.model:
        raise MulliganError(f"{adapter} was trained on {entry.settings['model']}, not on {recipe.model}")
    if entry and entry.settings["thinking"] != recipe.thinking:
        raise MulliganError(
            f"{adapter} was trained with thinking={str(not recipe.thinking).lower()}; set that here too"
        )


def _check_engine_arguments(runtime: RuntimeSettings) -> None:
    arguments = runtime.vllm if runtime.backend == "vllm" else {}
    if "model" in arguments:
        raise MulliganError("runtime.vllm.model would replace `model`, and every local policy and judge; take it out")
    if runtime.dtype != "auto" and arguments.get("dtype", runtime.dtype) != runtime.dtype:
        raise MulliganError(f"runtime.vllm.dtype contradicts runtime.dtype={runtime.dtype}; give only one of them")


def locate(source: Source, recipe: Recipe, folder: RunFolder) -> Weights:
    """The base model and adapter behind a local source. Fails here, before any weights load, if there is none."""
    model, adapter = source.name, None
    if source.name == "base":
        model = folder.base_model(recipe)
    elif source.name in ARMS:
        model, adapter = folder.base_model(recipe), str(folder.adapter(source.name))
        check_adapter(folder, source.name, recipe)
    elif base := adapter_base(source.name):
        model, adapter = base, source.name
    require_model(model)
    load_config(model)
    _check_engine_arguments(recipe.runtime)
    return model, adapter


def check_served(source: Source, capped: bool) -> None:
    """Fails, before anything is spent, if a served model lacks its key, or the price and the limit that a cap needs."""
    from mulligan.models.server import api_key, request_body

    api_key(source)
    if capped and not source.price:
        raise MulliganError(
            f"runtime.max_cost needs the price of {source.name}; give it price: {{input: 0, output: 0}} if it is free"
        )
    limited = request_body(source, Request([], 1)).keys() & LIMIT_FIELDS
    if capped and source.price and source.price.output and not limited:
        raise MulliganError(
            f"runtime.max_cost cannot hold while the replies of {source.name} have no limit; where its options take "
            "out max_tokens, give max_completion_tokens"
        )


def _thinks(source: Source) -> bool:
    return source.options == {TEMPLATE_FIELD: template_options(True)}


def _chat_format(
    source: Source, recipe: Recipe, folder: RunFolder, model: str, adapter: str | None, calls: bool
) -> ChatFormat:
    if source.name == "base" and calls:
        return student_format(recipe.but(thinking=_thinks(source)), folder)
    saved = adapter if adapter and (Path(adapter) / "tokenizer_config.json").exists() else None
    compact = recipe.template == "compact" and not saved and (calls or source.name == "base")
    return ChatFormat.load(saved or model, calls=calls, compact=compact, thinking=_thinks(source))


def identity_of(source: Source, recipe: Recipe, folder: RunFolder, *, calls: bool) -> str:
    """A hash of all that a reply depends on besides its request. A local model is known by its content."""
    if source.url:
        return digest(source.identity)
    (model, adapter), runtime = locate(source, recipe, folder), recipe.runtime
    chat = _chat_format(source, recipe, folder, model, adapter, calls)
    weights = [weights_hash(name) for name in (model, adapter) if name]
    engine = [runtime.backend, runtime.dtype, *map(runtime.vllm.get, VLLM_KEYS)]
    return digest(weights, source.revision, chat.tokenizer.chat_template, chat.options, engine)


def open_backend(
    source: Source, recipe: Recipe, folder: RunFolder, *, calls: bool, beside: Sequence[Source] = ()
) -> Backend:
    """The back end that runs a source. `beside` are the other models that the stage loads into the same memory."""
    if source.url:
        from mulligan.models.server import ServerBackend

        return ServerBackend(source, recipe.runtime, listed=is_watched(source))
    model, adapter = locate(source, recipe, folder)
    chat = _chat_format(source, recipe, folder, model, adapter, calls)
    if recipe.runtime.backend == "vllm":
        from mulligan.models.vllm_engine import VllmBackend

        return VllmBackend((model, adapter), chat, recipe.runtime, [locate(one, recipe, folder) for one in beside])
    from mulligan.models.local import LocalBackend

    return LocalBackend(model, adapter, chat, recipe.runtime)
