"""From what a user calls a policy or judge to its source, and to the name of its folder."""

import re
from pathlib import Path

from mulligan.core.errors import MulliganError
from mulligan.core.files import parse_yaml, validated
from mulligan.core.hashing import digest
from mulligan.core.methods import ARMS
from mulligan.core.recipe import SERVED, Source
from mulligan.engine.retry_layers import LAYERS
from mulligan.eval.policy_spec import PolicySpec
from mulligan.rollout.policies import is_scripted


def folder_name(source: Source) -> str:
    """The name of the folder for a policy's or judge's results.

    A built-in name stays as it is. Any other gets a hash, since two paths or servers may end alike.
    """
    if source.name.startswith(SERVED) and not source.url:
        return re.sub(r"[^\w.-]+", "-", source.name)
    if source.function:
        return f"{source.function[0].stem}-{source.function[1]}-{digest(str(source.function[0]))[:6]}"
    if not source.url and (not source.in_process or source.name in ("base", *ARMS)):
        return source.name
    stem = re.sub(r"[^\w.-]+", "-", Path(source.name).name).strip(".-")
    name, url, *more = source.identity.values()
    return f"{stem}-{digest(name, url, *filter(None, more))[:6]}"


def read_policy(text: str) -> PolicySpec:
    """Parses a `--policy`, whose name may end in `+prompt`, in a retry layer, or in both."""
    name = text
    added: list[str] = []
    while (match := re.fullmatch(r"(.+)\+(prompt|[Bb]\d[\w-]*)", name)) and not Path(name).exists():
        name, added = match[1], [match[2], *added]
    layers, prompted = [part for part in added if part != "prompt"], "prompt" in added
    if len(layers) > 1 or not set(layers) <= LAYERS.keys():
        raise MulliganError(f"--policy: no retry layer '{'+'.join(layers)}'; the layers are {', '.join(LAYERS)}")
    source = validated(Source, parse_yaml(name, "--policy") if name.startswith("{") else name, "--policy")
    if prompted and is_scripted(source):
        raise MulliganError(f"--policy: {source.name} is a script, and reads no prompt")
    folder = "+".join([folder_name(source), *["prompt"] * prompted, *layers])
    return PolicySpec(folder, source, next(iter(layers), None), prompted)
