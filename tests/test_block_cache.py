import pytest
import torch

from harness.sampling import block_cache, embedded
from harness.sampling.embedded import EmbeddedSampler
from tests.helpers import ARCHITECTURES, NOT_FLAT, plain_logprobs, tiny_adapters, tiny_model
from tests.test_sampler import episode, gather


@pytest.mark.parametrize("architecture", sorted(ARCHITECTURES.keys() - NOT_FLAT))
@pytest.mark.parametrize("positions", [60, 5000], ids=["crowded", "roomy"])
def test_it_gives_the_plain_models_logprobs(architecture, positions, monkeypatch):
    """In float32, where no rounding hides a mistake, and with new memory full of NaN."""
    monkeypatch.setattr(embedded, "FlatCache", block_cache.BlockCache)
    monkeypatch.setattr(block_cache, "BLOCK", 4)
    monkeypatch.setattr(block_cache, "SHAPE_STEP", 2)
    monkeypatch.setattr(torch.Tensor, "new_empty", lambda t, *size: t.new_full(size, torch.nan))
    adapters, plain = tiny_adapters(architecture), tiny_model(architecture)
    sampler = EmbeddedSampler(adapters, positions * adapters.backbone.cached_bytes / 2**30)
    for tokens, logprobs in gather(episode(sampler, number, None) for number in range(24)):
        expected = plain_logprobs(plain, tokens)[[at - 1 for at in logprobs]]
        assert list(logprobs.values()) == pytest.approx(expected.tolist(), abs=1e-4)
