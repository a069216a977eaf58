import json
import os

import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoConfig, AutoModelForCausalLM

from harness.cli.listing import catalogue
from harness.experiment.api import flags
from harness.experiment.budget import Budget
from harness.experiment.config import resolve
from harness.experiment.memory import estimate_memory, require_fit
from harness.models.shape import find_shape
from tests.helpers import EVERY_METHOD, assert_refused, harness, succeeded

LARGE = "Qwen/Qwen3-30B-A3B"


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")


@pytest.fixture
def card(tmp_path, monkeypatch):
    def install(mebibytes):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho {mebibytes}\n")
        (tmp_path / "nvidia-smi").chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")

    return install


@pytest.mark.parametrize("profile", ["h100", "h100x8"])
def test_every_method_resolves_and_fits_on_every_environment(profile):
    for env in catalogue()["environments"]:
        for method in ["base", *EVERY_METHOD, "explorer_zero+zero_rl"]:
            config = resolve(flags({}, method=method, env=env, profile=profile))
            estimate = estimate_memory(config, config.ranks, None)
            require_fit(config, estimate)
            assert not estimate.sharded and config.agent.max_context == 40_960


@pytest.mark.parametrize(
    ("env", "proposer", "solver"), [("alfworld", 25, 25), ("appworld", 15, 50)]
)
def test_the_papers_schedule(env, proposer, solver):

    config = resolve(flags({}, method="explorer_zero+zero_rl", env=env, profile="h100x8"))
    self_play, human = Budget.of(steps=config.steps).divide([s.share for s in config.stages])
    share = config.stages[0].settings["proposer_share"]
    parts = [*self_play.divide([share, 1 - share] * 4), human]
    lengths = [part.bounds["steps"][1] - part.bounds["steps"][0] for part in parts]
    assert lengths == [proposer, solver] * 4 + [150]


@pytest.mark.parametrize("kind", ["qwen3", "qwen3_moe", "llama"])
def test_sizes_are_those_of_the_real_model(tmp_path, kind):
    config = AutoConfig.for_model(kind, num_hidden_layers=2)
    config.save_pretrained(tmp_path)
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(config)
        weights = sum(weight.numel() for weight in model.parameters() if weight.ndim > 1)
        linear = [n for n, m in model.named_modules() if isinstance(m, torch.nn.Linear)]
        adapted = get_peft_model(model, LoraConfig(r=8, target_modules=linear[:-1]))
    shape = find_shape(str(tmp_path))
    assert shape.parameters == weights
    assert shape.adapter_parameters(8) == adapted.get_nb_trainable_parameters()[0]


def test_the_papers_models_have_their_published_sizes():
    sizes = [round(find_shape(name).parameters / 1e9, 1) for name in ("Qwen/Qwen3-4B", LARGE)]
    assert sizes == [4.0, 30.5]


def test_a_plan_that_cannot_fit_is_refused(card):
    def plan(*arguments):
        return harness("run", "--method", "explorer_zero", "--dry-run", "--profile", *arguments)

    card(81_559)
    assert_refused(plan("h100", "--model", LARGE), "does not fit", "h100x8")
    large = json.loads(succeeded(plan("h100x8", "--model", LARGE)))
    assert large["memory_gib"]["sharded"] and large["sampler"]["tensor_parallel"] == 2
    card(24_564)
    assert_refused(plan("h100"), "does not fit", "agent.max_context")


@pytest.mark.skipif(torch.cuda.is_available(), reason="is about a machine with no GPU")
def test_without_a_gpu_nothing_is_fetched(tmp_path):
    result = harness("run", "--method", "zero_rl", "--profile", "h100", cwd=tmp_path)
    assert_refused(result, "CUDA GPU", "finds 0")
    assert not list(tmp_path.iterdir())


def test_a_suitable_gpu_is_pointed_out_but_not_used(card, tmp_path):
    card(81_559)
    output = succeeded(harness("run", "--method", "base", "--eval-tasks", 1, cwd=tmp_path))
    assert "of nano" in output and "harness run --method base --profile h100" in output
