"""The CPU's own attention and LoRA, against the plain computation."""

import pytest
import torch
from peft import PeftModel

from harness.models import cpu_linear, cpu_lora
from harness.models.adapters import Adapters
from harness.models.backbone import Backbone
from harness.models.loading import load_model
from harness.sampling.embedded import EmbeddedSampler
from harness.training.learner import Learner
from harness.training.settings import LearnerSettings
from tests.helpers import plain_logprobs, tiny_adapters, tiny_model
from tests.test_gpu_paths import attention_error, error
from tests.test_learner import as_peft, assert_same_gradients, gradients, make_groups, plain_loss
from tests.test_sampler import episode, gather


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 2e-2)])
@pytest.mark.parametrize("window", [None, 150])
def test_chunked_attention_equals_a_masked_softmax(window, dtype, tolerance):
    row = [(0, 300), (40, 128), (168, 1), (100, 1000)]  # the last needs a wider mask
    assert attention_error(row, window, "cpu", dtype) < tolerance


@pytest.mark.skipif(not cpu_linear._onednn_is_faster(), reason="needs an AMD CPU with AVX-512")
@pytest.mark.parametrize("rows", [48, 131, 1000])
def test_onednns_product_and_gradients_equal_torchs(rows):
    inputs = [torch.randn(shape, requires_grad=True) for shape in ((rows, 40), (24, 40), (24,))]
    upstream, results = torch.randn(rows, 24), []
    for compute in (cpu_linear.product, torch.nn.functional.linear):
        out = compute(*inputs)
        results.append([out.detach(), *torch.autograd.grad(out, inputs, upstream)])
    assert max(map(error, *results)) < 1e-6


@pytest.mark.parametrize("small_layer", [0, 1000], ids=["apart", "added up"])
def test_float32_gradients_equal_plain_pefts_either_way(small_layer, tmp_path, monkeypatch):
    monkeypatch.setattr(cpu_lora, "SMALL_LAYER", small_layer)
    adapters, groups = tiny_adapters(), make_groups()
    model = as_peft(adapters, "solver", tmp_path)
    plain_loss(model, tiny_model(), groups, kl=0.1).backward()
    Learner(adapters, LearnerSettings(kl=0.1)).accumulate_gradients("solver", groups)
    assert_same_gradients(adapters, model)


def in_bfloat16(folder):
    """Ours; then plain PEFT in bfloat16 and in float32, all with one adapter."""
    exact = as_peft(tiny_adapters(), "solver", folder)
    plain = PeftModel.from_pretrained(tiny_model().bfloat16(), folder / "solver", is_trainable=True)
    ours = Adapters(Backbone(tiny_model().bfloat16()), rank=4, alpha=8, seed=0)
    ours.load("solver", folder / "solver")
    return ours, plain.eval(), exact


@pytest.mark.parametrize("few_rows", [0, 10_000])
def test_bfloat16_gradients_are_as_near_float32_as_plain_pefts(few_rows, tmp_path, monkeypatch):
    monkeypatch.setattr(cpu_lora, "FEW_ROWS", few_rows)
    (ours, plain, exact), groups = in_bfloat16(tmp_path), make_groups()
    plain.register_forward_hook(lambda _, __, output: type(output)(logits=output.logits.float()))
    for model in (plain, exact):
        plain_loss(model, model, groups, kl=0).backward()
    Learner(ours, LearnerSettings(kl=0)).accumulate_gradients("solver", groups)
    truth = gradients(exact.named_parameters())
    allowed = 2 * error(gradients(plain.named_parameters()), truth)
    assert error(gradients(ours.parameters("solver").items()), truth) < allowed < 0.2


@torch.no_grad()
def test_bfloat16_samples_are_as_near_float32_as_plain_pefts(tmp_path):
    ours, plain, exact = in_bfloat16(tmp_path)
    sampler, gaps = EmbeddedSampler(ours), []
    for tokens, found in gather(episode(sampler, n, ours.current("solver")) for n in range(24)):
        at = [position - 1 for position in found]
        truth, theirs = (plain_logprobs(model, tokens)[at].float() for model in (exact, plain))
        gaps.append(torch.stack([torch.tensor(list(found.values())), theirs]) - truth)
    own, plains = torch.cat(gaps, dim=1).abs().mean(dim=1)
    assert own < 2 * plains


@pytest.mark.parametrize(
    ("stored", "instructions", "chosen"),
    [("bfloat16", True, "bfloat16"), ("bfloat16", False, "float32"), ("float32", True, "float32")],
)
def test_a_cpu_keeps_bfloat16_weights_only_if_it_is_fast_at_them(
    stored, instructions, chosen, tmp_path, monkeypatch
):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": instructions})
    tiny_model().to(getattr(torch, stored)).save_pretrained(tmp_path)
    assert load_model(tmp_path, "cpu", "auto").dtype == getattr(torch, chosen)
