"""What a server needs in order to prompt a tuned model, and parse its replies, as training did."""

import shlex
from pathlib import Path

from mulligan.models.chat import ChatFormat
from mulligan.models.loading import adapter_rank
from mulligan.models.template_probe import ASK

_RANK_LIMITS = (8, 16, 32, 64, 128, 256, 320, 512)  # the values that vLLM's --max-lora-rank takes


def save_tokenizer(chat: ChatFormat, to: Path) -> None:
    """The template gets the run's `thinking` as its default, since a plain client sends none and Qwen3's is on."""
    chat.add_response_template()
    template = chat.tokenizer.chat_template
    if "enable_thinking" in template:
        default = f"{{%- set enable_thinking = enable_thinking | default({str(chat.thinking).lower()}) %}}"
        chat.tokenizer.chat_template = default + template
    chat.tokenizer.save_pretrained(to)


def _thinks(chat: ChatFormat) -> bool:
    """Some templates have a thought closed in every turn, whatever `thinking` is."""
    answer = chat.tokenizer.decode(chat.target_ids(ASK, {"role": "assistant", "content": "Hello."}, []))
    closing = chat.syntax.thought[1]
    return closing in chat.tokenizer.get_vocab() and (chat.thinking or closing in answer.partition("Hello.")[0])


def serve_command(chat: ChatFormat, name: str, folder: Path, *, calls: bool, lora: tuple[str, Path] | None) -> str:
    """`name` is what clients ask for. If `folder` is an adapter, `lora` is its base model and its original."""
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
