from random import Random

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from benchmarks import gpu
from harness.models import layers
from harness.models.adapters import Adapters
from harness.models.backbone import Backbone
from harness.sampling.base import Request
from harness.sampling.embedded import EmbeddedSampler
from harness.training.learner import Learner
from harness.training.settings import LearnerSettings
from tests.helpers import ARCHITECTURES, plain_logprobs, tiny_adapters, tiny_model
from tests.test_gpu_paths import attention_error, error
from tests.test_learner import gradients, make_groups
from tests.test_sampler import episode, gather

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA GPU")

GIB = 2**30
ROWS = {
    "short": [(0, 300), (100, 1), (101, 0), (40, 500), (0, 7)],
    "long": [(0, 4500)],
    "mixed": [(0, 50), (20, 4400), (4300, 200), (100, 10), (20, 4076), (0, 4097)],
}


def on_cuda(architecture, dtype):
    """`tiny_adapters`, moved."""
    adapters = Adapters(Backbone(tiny_model(architecture).to("cuda", dtype)), 4, 8, seed=0)
    adapters.add("solver")
    weights = tiny_adapters(architecture).parameters("solver")
    for name, parameter in adapters.parameters("solver").items():
        parameter.data.copy_(weights[name])
    return adapters


def extra_memory(work):
    gpu.release()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    work()
    return torch.cuda.max_memory_allocated() - before


@pytest.mark.parametrize("row", ROWS)
@pytest.mark.parametrize("window", [None, 5])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.bfloat16, 0.01), (torch.float32, 1e-4)])
def test_attention_equals_a_masked_softmax(row, window, dtype, tolerance):
    assert attention_error(ROWS[row], window, "cuda", dtype) < tolerance


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("spare", [0, float("inf")], ids=["kept", "recomputed"])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.bfloat16, 0.2), (torch.float32, 1e-3)])
def test_gradients_equal_the_cpus(architecture, spare, dtype, tolerance, monkeypatch):
    monkeypatch.setattr(layers, "SPARE_BYTES", spare)
    found = []
    for adapters in (on_cuda(architecture, dtype), tiny_adapters(architecture)):
        Learner(adapters, LearnerSettings(kl=0.1)).accumulate_gradients("solver", make_groups())
        found.append(gradients(adapters.parameters("solver").items()).cpu())
    assert error(*found) < tolerance


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.bfloat16, 0.05), (torch.float32, 1e-4)])
def test_sampled_logprobs_equal_the_plain_models(architecture, dtype, tolerance):
    sampler, plain = EmbeddedSampler(on_cuda(architecture, dtype)), tiny_model(architecture)
    gaps = []
    for tokens, logprobs in gather(episode(sampler, number, None) for number in range(16)):
        expected = plain_logprobs(plain, tokens)[[at - 1 for at in logprobs]]
        gaps.append(torch.tensor(list(logprobs.values())) - expected)
    assert torch.cat(gaps).abs().mean() < tolerance


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_no_kernel_stores_every_score(dtype):
    adapters, rng = on_cuda("qwen3", dtype), Random(0)
    prompt, first, second = (rng.choices(range(97), k=8000) for _ in range(3))
    sampler = EmbeddedSampler(adapters)

    def work():
        adapters.backbone.hidden(
            [prompt + first, prompt + second], [[0], [15_999]]
        ).sum().backward()
        for tokens in (prompt, prompt + first):
            gather([sampler.sample(Request(0, tokens, None, 0, 2, frozenset()))])

    with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION]):
        assert extra_memory(work) < GIB / 4


@pytest.mark.parametrize("shape", gpu.SHAPES)
def test_compiled_layers_equal_plain_peft(shape):
    assert [result for result in gpu.check(shape) if not result["passed"]] == []


def test_new_lengths_compile_nothing_and_scarce_memory_only_costs_time():
    adapters, rng = gpu.make_adapters(gpu.build(gpu.DENSE, num_hidden_layers=16)), Random(0)
    learner, (long,) = gpu.make_learner(adapters, kl=0.1), gpu.unshared_steps(16_000, 1)
    shared = [gpu.make_group(rng, gpu.random_tokens(rng, 10_000), [[50]] * 60)]

    def gradient(groups):
        learner.accumulate_gradients("solver", groups)
        return gpu.take_gradient(adapters.backbone.model)

    expected = [gradient(long), gradient(shared)]
    gradient(gpu.agent_steps()[0])
    with torch.compiler.set_stance("fail_on_recompile"):
        for groups in (*gpu.agent_steps()[1:], *gpu.varied_steps(1), *gpu.unshared_steps(9000, 1)):
            gradient(groups)
    room = 16 * GIB
    assert extra_memory(lambda: gradient(long)) > room
    gpu.release()
    ballast = torch.empty(torch.cuda.mem_get_info()[0] - room, dtype=torch.uint8, device="cuda")
    assert max(map(error, map(gradient, (long, shared)), expected)) < 0.05
    del ballast
    gpu.release()
