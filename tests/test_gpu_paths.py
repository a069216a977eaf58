"""The logic of the CUDA paths, run on a CPU with stand-ins for the kernel and the memory."""

from itertools import pairwise

import pytest
import torch

from harness.models import attention, fused_attention, layers
from harness.models.attention import Tree, attend_suffix, visible
from harness.training.learner import Learner
from harness.training.settings import LearnerSettings
from tests import helpers
from tests.test_learner import gradients, make_groups


def error(found, expected):
    return float((found.float() - expected).norm() / expected.norm())


def attention_error(row, window, device, dtype):
    """Of the output or a gradient. `row` has the tokens that each sequence shares, and adds."""
    sequences = [[]]
    for number, (shared, added) in enumerate(row):
        sequences.append(sequences[-1][:shared] + [number] * added)
    tree = Tree.of(sequences[1:], torch.device(device))
    size = len(tree.tokens)
    seen = torch.zeros(size, size, dtype=torch.bool, device=device)
    for path in tree.paths:
        seen[path[:, None], path] = visible(tree.positions[path], len(path), window)
    q, k, v, upstream = (torch.randn(size, n, 128, device=device).to(dtype) for n in (4, 2, 2, 4))

    def plain(q, k, v):
        k, v = (t.repeat_interleave(2, dim=1) for t in (k, v))
        scores = torch.einsum("qhd,khd->hqk", q, k).masked_fill(~seen, -torch.inf)
        return torch.einsum("hqk,khd->qhd", (0.2 * scores).softmax(-1), v)

    def with_gradients(attend, dtype):
        inputs = [t.detach().to(dtype).requires_grad_() for t in (q, k, v)]
        out = attend(*inputs)
        return out.detach(), *torch.autograd.grad(out, inputs, upstream.to(dtype))

    found = with_gradients(lambda *inputs: tree.attend(*inputs, 0.2, window), dtype)
    return max(map(error, found, with_gradients(plain, torch.float32)))


def varlen_attn(q, k, v, q_bounds, k_bounds, max_q, max_k, scale, window_size, **_):
    assert (max_q, max_k) == (q_bounds.diff().max(), k_bounds.diff().max())
    spans = zip(pairwise(q_bounds.tolist()), pairwise(k_bounds.tolist()), strict=True)
    window = window_size[0] + 1 or None
    parts = [attend_suffix(q[a:b], k[c:d], v[c:d], scale, window) for (a, b), (c, d) in spans]
    return torch.cat(parts)


@pytest.mark.parametrize("window", [None, 5])
@pytest.mark.parametrize(
    "row",
    [[(0, 45)], [(0, 9), (0, 7)], [(0, 5), (2, 44), (43, 20), (63, 0), (10, 1), (2, 38), (0, 41)]],
)
def test_planned_attention_equals_a_masked_softmax(row, window, monkeypatch):
    monkeypatch.setattr(attention, "fusable", lambda q, v: True)
    small = {"BUCKET": 8, "MIN_CUDNN_KEYS": 40, "KEYS_PER_CALL": 120}
    for name, value in (small | {"varlen_attn": varlen_attn, "_generation": lambda _: 9}).items():
        monkeypatch.setattr(fused_attention, name, value)
    assert attention_error(row, window, "cpu", torch.float32) < 1e-5


@pytest.mark.parametrize("architecture", ["qwen3", "gpt2", "lfm2"])
def test_layers_are_recomputed_only_without_room_and_to_the_same_gradients(
    architecture, monkeypatch
):
    def gradient_and_runs():
        adapters, runs = helpers.tiny_adapters(architecture), []
        for module in adapters.backbone.model.modules():
            if hasattr(module, "base_layer"):
                module.register_forward_pre_hook(lambda *_: runs.append(1))
        Learner(adapters, LearnerSettings()).accumulate_gradients("solver", make_groups())
        return gradients(adapters.parameters("solver").items()), len(runs)

    expected, plain_runs = gradient_and_runs()
    monkeypatch.setattr(layers, "DEVICES", ("cpu",))
    monkeypatch.setattr(layers._Memory, "_usage", lambda _: (0, 0))
    for capacity, recomputes in ((2 * layers.SPARE_BYTES, False), (0, True)):
        monkeypatch.setattr(layers._Memory, "_capacity", capacity)
        found, runs = gradient_and_runs()
        assert error(found, expected) < 1e-6
        assert (runs > plain_runs) == recomputes


def test_a_mixture_of_experts_has_adapters_on_its_attention_only(monkeypatch):
    shape = {"head_dim": 8, "num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
    monkeypatch.setitem(helpers.ARCHITECTURES, "qwen3_moe", shape)
    adapters = helpers.tiny_adapters("qwen3_moe", ["proposer", "solver"])
    for name in adapters.names:
        assert {path.split(".")[-5] for path in adapters.parameters(name)} == {"self_attn"}
