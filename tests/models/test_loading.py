"""Models that also see images, loaded to be trained on text."""

import pytest
import torch
from architectures import WITH_VISION, save_tiny
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM
from transformers.core_model_loading import revert_weight_conversion

from mulligan.core.recipe import Recipe
from mulligan.models.decoding import Decoder, Draft
from mulligan.models.loading import load_config, load_weights, shapes_of, with_adapter
from mulligan.models.local import ready_to_decode
from mulligan.train.options import lora_config


@pytest.mark.parametrize("architecture", WITH_VISION)
def test_weights_and_adapters_have_the_names_that_vllm_knows(architecture, tmp_path):
    save_tiny(architecture, tmp_path / "model")
    model = load_weights(str(tmp_path / "model"), "float32")
    assert type(model) is type(shapes_of(load_config(str(tmp_path / "model"))))
    # GRPO sends vLLM each weight under this name, and vLLM wants all that the checkpoint has.
    sent = {new for name, one in model.state_dict().items() for new in revert_weight_conversion(model, {name: one})}
    assert sent >= load_file(tmp_path / "model/model.safetensors").keys()
    get_peft_model(model, lora_config(Recipe(model="any"), model)).save_pretrained(tmp_path / "adapter")
    adapted = load_file(tmp_path / "adapter/adapter_model.safetensors")
    assert adapted and all(name.startswith("base_model.model.model.language_model.") for name in adapted)


@pytest.mark.parametrize("architecture", ["ministral3", "qwen3_5_text", "gemma4_text"])
def test_the_decoder_writes_what_generate_does(architecture, tmp_path):
    save_tiny(architecture, tmp_path)
    model = load_weights(str(tmp_path), "float32").eval()
    drafts = [Draft(list(range(20, 20 + length)), 4) for length in (70, 9)]
    expected = [model.generate(torch.tensor([one.prompt]), max_new_tokens=4)[0, -4:].tolist() for one in drafts]
    with ready_to_decode(model):
        decoder, ended = Decoder(model, frozenset(), 2), []
        for draft in drafts:
            decoder.add(draft)
        while len(ended) < 2:
            ended += decoder.step()
    assert [draft.reply for draft in drafts] == expected


def test_an_adapter_that_was_trained_on_the_language_model_alone_still_applies(tmp_path):
    save_tiny("qwen3_5_text", tmp_path / "model")
    lora = LoraConfig(target_modules=["q_proj", "in_proj_qkv", "up_proj"], init_lora_weights=False)
    alone = get_peft_model(AutoModelForCausalLM.from_pretrained(tmp_path / "model"), lora).eval()
    alone.save_pretrained(tmp_path / "adapter")
    whole = with_adapter(load_weights(str(tmp_path / "model"), "float32"), str(tmp_path / "adapter"))
    ids = torch.arange(20, 30)[None]
    torch.testing.assert_close(whole(ids).logits, alone(ids).logits)
