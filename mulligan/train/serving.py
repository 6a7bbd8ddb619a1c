"""This module gives a server what it needs to prompt a tuned model, and to parse its replies, as training did."""

import shlex
from pathlib import Path

from mulligan.models.chat import ChatFormat
from mulligan.models.loading import adapter_rank
from mulligan.models.template_probe import ASK

_RANK_LIMITS = (8, 16, 32, 64, 128, 256, 320, 512)  # the values that vLLM's --max-lora-rank takes


def save_tokenizer(chat: ChatFormat, to: Path) -> None:
    """Saves the tokenizer with the run's `thinking` as its template's default.

    A plain client does not send that setting, and Qwen3's own default is on.
    """
    chat.add_response_template()
    template = chat.tokenizer.chat_template
    if "enable_thinking" in template:
        default = f"{{%- set enable_thinking = enable_thinking | default({str(chat.thinking).lower()}) %}}"
        chat.tokenizer.chat_template = default + template
    chat.tokenizer.save_pretrained(to)


def _thinks(chat: ChatFormat) -> bool:
    """Whether replies can hold a thinking block. Some templates close one in every turn, whatever `thinking` is."""
    answer = chat.tokenizer.decode(chat.target_ids(ASK, {"role": "assistant", "content": "Hello."}, []))
    closing = chat.syntax.thought[1]
    return closing in chat.tokenizer.get_vocab() and (chat.thinking or closing in answer.partition("Hello.")[0])


def serve_command(chat: ChatFormat, name: str, folder: Path, *, calls: bool, lora: tuple[str, Path] | None) -> str:
    """Returns the `vllm serve` command for an exported `folder`, under the `name` that clients ask for.

    If the folder is an adapter, `lora` gives its base model and the trained adapter that it was copied from.
    """
    words: list[object] = [folder, "--served-model-name", name]
    if lora:
        base, adapter = lora
        rank = adapter_rank(adapter)
        limit = next((limit for limit in _RANK_LIMITS if limit >= rank), rank)
        words = [base, "--enable-lora", "--lora-modules", f"{name}={folder}", "--max-lora-rank", limit]
        words += ["--chat-template", folder / "chat_template.jinja"]
    if calls:
        words += ["--enable-auto-tool-choice", "--tool-call-parser", chat.tool_parser]
    if chat.tool_parser == "mistral":  # Mistral's own tokenizer would ignore the template
        words += ["--tokenizer-mode", "hf"]
    if _thinks(chat):
        words += ["--reasoning-parser", chat.syntax.reasoning_parser]
    words += ["--generation-config", "vllm"]  # or it adds the publisher's sampling settings, which no trial had
    # By itself vLLM listens on every interface, with no key.
    return shlex.join(["vllm", "serve", *map(str, words), "--host", "127.0.0.1"])
