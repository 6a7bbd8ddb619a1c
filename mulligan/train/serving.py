"""What a server needs in order to prompt a tuned model, and parse its replies, as training did."""

import shlex
from pathlib import Path

from mulligan.models.chat import ChatFormat
from mulligan.models.loading import adapter_rank

_RANK_LIMITS = (8, 16, 32, 64, 128, 256, 320, 512)  # the values that vLLM's --max-lora-rank takes
_PARSERS = {"<function=": "qwen3_coder", "<|tool_call_start|>": "lfm2", "<tool_call>": "hermes"}
"""vLLM's parser for each mark in a template's calls. The first that fits counts."""


def save_tokenizer(chat: ChatFormat, to: Path) -> None:
    """The template gets the run's `thinking` as its default, since a plain client sends none and Qwen3's is on."""
    chat.add_response_template()
    template = chat.tokenizer.chat_template
    if "enable_thinking" in template:
        default = f"{{%- set enable_thinking = enable_thinking | default({str(chat.thinking).lower()}) %}}"
        chat.tokenizer.chat_template = default + template
    chat.tokenizer.save_pretrained(to)


def tool_parser(chat: ChatFormat) -> str | None:
    return next((parser for mark, parser in _PARSERS.items() if mark in chat.sample_calls), None)


def serve_command(chat: ChatFormat, name: str, folder: Path, *, calls: bool, lora: tuple[str, Path] | None) -> str:
    """`name` is what clients ask for. If `folder` is an adapter, `lora` is its base model and its original."""
    words: list[object] = [folder, "--served-model-name", name]
    if lora:
        base, adapter = lora
        rank = adapter_rank(adapter)
        limit = next((limit for limit in _RANK_LIMITS if limit >= rank), rank)
        words = [base, "--enable-lora", "--lora-modules", f"{name}={folder}", "--max-lora-rank", limit]
        words += ["--chat-template", folder / "chat_template.jinja"]
    if calls and (parser := tool_parser(chat)):
        words += ["--enable-auto-tool-choice", "--tool-call-parser", parser]
    if chat.thinking and "</think>" in chat.tokenizer.get_vocab():
        words += ["--reasoning-parser", "qwen3"]
    # By itself vLLM listens on every interface, with no key.
    return shlex.join(["vllm", "serve", *map(str, words), "--host", "127.0.0.1"])
