import asyncio
from collections import Counter
from random import Random

import pytest
import torch
from peft import PeftModel
from scipy.stats import chisquare

from harness.sampling.base import Request
from harness.sampling.embedded import EmbeddedSampler
from tests.helpers import (
    ARCHITECTURES,
    NOT_FLAT,
    VOCABULARY,
    plain_logprobs,
    tiny_adapters,
    tiny_model,
)

STOP = frozenset(range(20))


async def episode(sampler, number, adapter, temperature=1.0):
    """Uneven turns on prompts that partly coincide. Gives the tokens, and {position: logprob}."""
    rng = Random(number)
    tokens = [30, 31, 32, 33] + [40 + number % 3] * (2 + number % 3)
    logprobs = {}
    for _ in range(rng.randrange(3)):
        await asyncio.sleep(0)
    for turn in range(rng.randint(1, 5)):
        request = Request(number, tokens, adapter, 100 * number + turn, 6, STOP, temperature)
        sample = await sampler.sample(request)
        assert sample.finished == (sample.tokens[-1] in STOP)
        assert len(sample.tokens) == 6 or sample.finished
        logprobs |= dict(enumerate(sample.logprobs, start=len(tokens)))
        tokens = tokens + sample.tokens + rng.choices(range(VOCABULARY), k=rng.randrange(9))
    sampler.release(number)
    return tokens, logprobs


def gather(coroutines):
    async def together():
        return await asyncio.gather(*coroutines)

    return asyncio.run(together())


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_logprobs_equal_plain_peft_with_adapters_mixed(architecture, tmp_path):
    adapters = tiny_adapters(architecture, ["proposer", "solver"])
    assert adapters.backbone.flat == (architecture not in NOT_FLAT)
    plain = {None: tiny_model(architecture)}
    for name in adapters.names:
        adapters.save(name, tmp_path / name)
        plain[name] = PeftModel.from_pretrained(tiny_model(architecture), tmp_path / name)
    sampler, names = EmbeddedSampler(adapters), ["solver"] * 12 + ["proposer", None] * 4
    results = gather(episode(sampler, n, adapters.current(a), 0.7) for n, a in enumerate(names))
    for name, (tokens, logprobs) in zip(names, results, strict=True):
        expected = plain_logprobs(plain[name], tokens, 0.7)[[at - 1 for at in logprobs]]
        assert list(logprobs.values()) == pytest.approx(expected.tolist(), abs=2e-4)


def test_an_episode_is_the_same_alone_and_in_a_batch():
    sampler = EmbeddedSampler(tiny_adapters())
    together = gather(episode(sampler, number, None) for number in range(16))
    alone = [asyncio.run(episode(sampler, number, None)) for number in range(16)]
    assert [tokens for tokens, _ in together] == [tokens for tokens, _ in alone]


def test_a_shared_prompt_and_earlier_turns_are_computed_once():
    sampler, prompt = EmbeddedSampler(tiny_adapters()), list(range(20, 90))

    async def two_turns(number):
        first = await sampler.sample(Request(number, prompt, None, number, 3, frozenset()))
        longer = [*prompt, *first.tokens, 5, 6]
        await sampler.sample(Request(number, longer, None, number, 3, frozenset()))

    gather(two_turns(number) for number in range(8))
    assert sampler.tokens_computed == len(prompt) - 1 + 8 * (3 + 2 + 3)


def test_no_cache_outlives_an_adapter_version_or_a_rewritten_history():
    adapters = tiny_adapters()
    sampler = EmbeddedSampler(adapters)

    def ask(who, episode, tokens):
        request = Request(episode, tokens, adapters.current("solver"), 0, 4, frozenset())
        return asyncio.run(who.sample(request))

    history = [*range(20, 40), *ask(sampler, "kept", range(20, 40)).tokens, 7]
    for parameter in adapters.parameters("solver").values():
        parameter.data.normal_(std=0.3)
    adapters.changed("solver")
    for key, tokens in (("new", history), ("kept", history), ("kept", [9, *history, *history])):
        fresh = ask(EmbeddedSampler(adapters), key, tokens)
        assert ask(sampler, key, tokens).logprobs == pytest.approx(fresh.logprobs, abs=1e-4)


def test_draws_follow_the_models_distribution():
    sampler, prompt = EmbeddedSampler(tiny_adapters()), [3, 4, 5]
    samples = gather(sampler.sample(Request(n, prompt, None, n, 1, STOP)) for n in range(2000))
    counts = Counter(sample.tokens[0] // 10 for sample in samples)
    chances = tiny_model()(torch.tensor([prompt])).logits[0, -1].double().softmax(0)
    expected = [2000 * float(part.sum()) for part in chances.split(10)]
    assert chisquare([counts[bin] for bin in range(10)], expected).pvalue > 0.001


def test_a_slow_episode_holds_up_no_other():
    sampler = EmbeddedSampler(tiny_adapters())

    async def both():
        await sampler.sample(Request("slow", [1, 2], None, 0, 2, STOP))
        return await asyncio.wait_for(episode(sampler, 0, None), timeout=30)

    assert asyncio.run(both())[1]


def test_a_failure_reaches_the_caller():
    with pytest.raises(IndexError):
        asyncio.run(EmbeddedSampler(tiny_adapters()).sample(Request(0, [999], None, 0, 1, STOP)))
