import asyncio
import csv
import subprocess
import sys
from pathlib import Path

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from harness.cli.listing import catalogue
from harness.experiment.api import flags
from harness.experiment.budget import Budget
from harness.experiment.config import resolve
from harness.experiment.context import Position, StepContext
from harness.experiment.runtime import Runtime
from harness.experiment.symptoms import Watch
from harness.models.adapters import Adapters
from harness.models.backbone import Backbone
from harness.models.locate import BUNDLED

HARNESS = str(Path(sys.executable).with_name("harness"))
NANO_FOLDER = BUNDLED / "alfworld"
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
EVERY_METHOD = [name for name in catalogue()["methods"] if name != "base"]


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


def succeeded(result):
    assert result.returncode == 0, result.stderr
    return result.stdout


def rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


class Observed(StepContext):
    """Keeps what the method asked of it."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.runtime, self.asked, self.updates = arguments[0], [], []

    async def sample(self, adapter, briefs, count):
        self.asked += [(adapter, brief, count) for brief in briefs]
        return await super().sample(adapter, briefs, count)

    def update(self, adapter, groups, **options):
        self.updates.append((adapter, groups, options))
        super().update(adapter, groups, **options)


def one_step(method, settings, env=None, *, step=0, of=1):
    """A step of the untrained nano, as if it were that far into a run."""
    config = resolve(flags(settings, method=method))
    runtime = Runtime(config, env or config.environment())
    context = Observed(
        runtime, Position(step, 0, Budget.of(steps=of), {"steps": step}), {}, Watch()
    )
    asyncio.run(config.stages[0].build().step(context))
    return context


def tokens_of(episodes):
    return [(episode.prompt, episode.tokens) for episode in episodes]
