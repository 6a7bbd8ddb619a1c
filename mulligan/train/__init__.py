"""LoRA SFT and DPO on TRL's trainers. Private, apart from the `sft` and `dpo` launch modules."""
