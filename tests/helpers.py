import subprocess
import sys
from pathlib import Path

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from harness.models.adapters import Adapters
from harness.models.backbone import Backbone

HARNESS = str(Path(sys.executable).with_name("harness"))
VOCABULARY = 97
ARCHITECTURES = {
    "qwen3": {"head_dim": 8},
    "llama": {},
    "gpt2": {},
    "granite": {"logits_scaling": 4.0},
    "mistral": {"sliding_window": 5},
    "gemma2": {"head_dim": 8, "sliding_window": 5, "final_logit_softcapping": 2.0},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
}
NOT_FLAT = {"gemma2", "lfm2"}


def tiny_model(architecture="qwen3"):
    """The same random weights at every call."""
    config = AutoConfig.for_model(
        architecture,
        vocab_size=VOCABULARY,
        hidden_size=32,
        intermediate_size=48,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        initializer_range=0.2,
        bos_token_id=1,
        eos_token_id=2,
        **ARCHITECTURES[architecture],
    )
    torch.manual_seed(0)
    return AutoModelForCausalLM.from_config(config).requires_grad_(False).eval()


def tiny_adapters(architecture="qwen3", names=("solver",)):
    """Adapters that already differ from the base, and from each other."""
    adapters = Adapters(Backbone(tiny_model(architecture)), rank=4, alpha=8, seed=0)
    for name in names:
        adapters.add(name)
        for parameter in adapters.parameters(name).values():
            parameter.data.normal_(std=0.1)
    return adapters


def plain_logprobs(model, tokens, temperature=1.0):
    """Of tokens[1:], by one ordinary forward pass."""
    ids = torch.tensor([tokens])
    logprobs = (model(input_ids=ids).logits[0, :-1] / temperature).log_softmax(-1)
    return logprobs.gather(1, ids[0, 1:, None])[:, 0]


def harness(*arguments, cwd=None, stdin=""):
    command = [HARNESS, *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, input=stdin, capture_output=True, text=True)


def assert_refused(result, *words):
    assert result.returncode == 2, result.stderr
    assert len(result.stderr.splitlines()) == 1, result.stderr
    assert all(word in result.stderr for word in words), result.stderr
