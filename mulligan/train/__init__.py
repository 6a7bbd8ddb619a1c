"""This package trains LoRA adapters with TRL. It is private, except the `sft`, `dpo` and `grpo` launch modules."""
