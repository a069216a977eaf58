"""What every sampler must do, and then what only the embedded one must."""

import asyncio
from collections import Counter
from random import Random

import pytest
import torch
from peft import PeftModel
from scipy.stats import chisquare
from transformers import AutoModelForCausalLM

from harness.core.run_folder import RunFolder
from harness.experiment.api import flags
from harness.experiment.config import resolve
from harness.experiment.runtime import Runtime
from harness.sampling.base import Request
from harness.sampling.embedded import EmbeddedSampler
from tests.helpers import (
    ARCHITECTURES,
    NANO_FOLDER,
    NOT_FLAT,
    VOCABULARY,
    plain_logprobs,
    tiny_adapters,
    tiny_model,
)

STOP = frozenset(range(20))
CONTEXT = 320
SAMPLERS = [
    pytest.param({"engine": "embedded"}, id="embedded"),
    pytest.param({"engine": "vllm"}, id="vllm", marks=pytest.mark.vllm),
    pytest.param({"engine": "vllm_servers", "replicas": 2}, id="servers", marks=pytest.mark.vllm),
]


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


@pytest.fixture(scope="module", params=SAMPLERS)
def runtime(request, lite, tmp_path_factory):
    """On `nano`, with two adapters that differ from the base and from each other."""
    settings = {"agent.max_context": CONTEXT, "learner.rank": 4, "learner.alpha": 8}
    runtime = Runtime(resolve(flags(settings, method="zero_rl", sampler=request.param)), lite)
    for name in ("proposer", "solver"):
        retrain(runtime, name)
    sampling = runtime.sampling(RunFolder(tmp_path_factory.mktemp("run")))
    with asyncio.Runner() as runner:
        runner.run(sampling.__aenter__())
        yield runtime
        runner.run(sampling.__aexit__(None, None, None))


def retrain(runtime, name):
    adapters = runtime.adapters
    adapters.add(name)
    generator = torch.Generator().manual_seed(adapters.current(name).version)
    for parameter in adapters.parameters(name).values():
        parameter.data.normal_(std=0.05, generator=generator)
    adapters.changed(name)


def plain_model(runtime, name, folder):
    model = AutoModelForCausalLM.from_pretrained(NANO_FOLDER).requires_grad_(False)
    if name is None:
        return model
    runtime.adapters.save(name, folder / name)
    return PeftModel.from_pretrained(model, folder / name)


def ask(runtime, tokens, adapter=None, seed=0, limit=8, stop=(), temperature=1.0):
    """In an episode of one turn."""
    version, key = runtime.adapters.current(adapter), object()
    request = Request(key, tokens, version, seed, limit, frozenset(stop), temperature)

    async def turn():
        try:
            return await runtime.sampler.sample(request)
        finally:
            runtime.sampler.release(key)

    return turn()


def assert_is_of(model, tokens, sample):
    expected = plain_logprobs(model, [*tokens, *sample.tokens])[len(tokens) - 1 :]
    assert sample.logprobs == pytest.approx(expected.tolist(), abs=2e-3)


# No run mixes the base with an adapter in a batch, which vLLM's CPU kernels get wrong.
@pytest.mark.parametrize("names", [["solver", "proposer"] * 5, [None] * 4], ids=["mixed", "base"])
def test_logprobs_are_plain_pefts_at_the_temperature(runtime, names, tmp_path):
    plain = {name: plain_model(runtime, name, tmp_path) for name in set(names)}
    versions = map(runtime.adapters.current, names)
    results = gather(episode(runtime.sampler, n, v, 0.7) for n, v in enumerate(versions))
    for name, (tokens, logprobs) in zip(names, results, strict=True):
        expected = plain_logprobs(plain[name], tokens, 0.7)[[at - 1 for at in logprobs]]
        assert list(logprobs.values()) == pytest.approx(expected.tolist(), abs=2e-3)


def test_an_episode_is_the_same_alone_and_in_a_batch(runtime):
    together = gather(episode(runtime.sampler, number, None, 2.0) for number in range(16))
    alone = [asyncio.run(episode(runtime.sampler, number, None, 2.0)) for number in range(16)]
    assert [tokens for tokens, _ in together] == [tokens for tokens, _ in alone]


@pytest.mark.parametrize("with_sleep", [False, True])
def test_no_cache_outlives_an_adapter_version_or_a_rewritten_history(runtime, with_sleep, tmp_path):
    def turn(key, tokens):
        request = Request(key, tokens, runtime.adapters.current("solver"), 0, 4, frozenset())
        return asyncio.run(runtime.sampler.sample(request))

    prompt = list(range(20, 300))  # fills whole blocks of vLLM's prefix cache
    history = [*prompt, *turn("kept", prompt).tokens, 7]
    if with_sleep:
        runtime.make_room()
    retrain(runtime, "solver")
    model = plain_model(runtime, "solver", tmp_path)
    for key, tokens in (("new", history), ("kept", history), ("kept", [9, *history, 8])):
        assert_is_of(model, tokens, turn(key, tokens))
    for key in ("new", "kept"):
        runtime.sampler.release(key)


def test_draws_follow_the_whole_distribution(runtime, tmp_path):
    prompt, draws, temperature = [3, 4, 5], 400, 2.0
    samples = gather(ask(runtime, prompt, None, n, 1, (), temperature) for n in range(draws))
    logits = plain_model(runtime, None, tmp_path)(torch.tensor([prompt])).logits[0, -1]
    chances, by_rank = (logits.double() / temperature).softmax(0).sort()
    tenths = (chances.cumsum(0) * 10).long().clamp(max=9)  # truncation would empty the first
    tenth_of = dict(zip(by_rank.tolist(), tenths.tolist(), strict=True))
    counts = Counter(tenth_of[sample.tokens[0]] for sample in samples)
    expected = {n: draws * float(chances[tenths == n].sum()) for n in set(tenth_of.values())}
    assert chisquare([counts[n] for n in expected], list(expected.values())).pvalue > 0.001


def test_only_the_requests_stop_tokens_end_a_reply(runtime):
    chat = runtime.agent.chat
    prompt = chat.prompt([("system", "Act."), ("user", "You are in a room.")])
    free = asyncio.run(ask(runtime, prompt, limit=64))
    assert (len(free.tokens), free.finished) == (64, False)
    length = free.tokens.index(chat.end_of_turn) + 1
    for limit in (length, 64):
        stopped = asyncio.run(ask(runtime, prompt, limit=limit, stop=[chat.end_of_turn]))
        assert (stopped.tokens, stopped.finished) == (free.tokens[:length], True)


@pytest.mark.parametrize("room", [1, 5])
def test_a_reply_may_fill_the_context(runtime, room, tmp_path):
    prompt = list(range(20, 20 + CONTEXT - room))
    sample = asyncio.run(ask(runtime, prompt, "solver", seed=2**60 - 1, limit=room))
    assert (len(sample.tokens), sample.finished) == (room, False)
    assert_is_of(plain_model(runtime, "solver", tmp_path), prompt, sample)


def test_a_slow_episode_holds_up_no_other(runtime):
    async def both():
        await runtime.sampler.sample(Request("slow", [1, 2], None, 0, 2, STOP))
        return await asyncio.wait_for(episode(runtime.sampler, 0, None), timeout=60)

    assert asyncio.run(both())[1]
    runtime.sampler.release("slow")


def test_a_cancelled_request_harms_no_other(runtime):
    async def cancel_one():
        doomed = asyncio.create_task(ask(runtime, [1, 2], limit=300))
        await ask(runtime, [1, 2], limit=1)
        doomed.cancel()
        await asyncio.wait([doomed])
        runtime.make_room()
        return await ask(runtime, [1, 2], limit=3)

    assert len(asyncio.run(cancel_one()).tokens) == 3


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_embedded_logprobs_equal_plain_peft_on_each_architecture(architecture, tmp_path):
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


def test_a_shared_prompt_and_earlier_turns_are_computed_once():
    sampler, prompt = EmbeddedSampler(tiny_adapters()), list(range(20, 90))

    async def two_turns(number):
        first = await sampler.sample(Request(number, prompt, None, number, 3, frozenset()))
        longer = [*prompt, *first.tokens, 5, 6]
        await sampler.sample(Request(number, longer, None, number, 3, frozenset()))

    gather(two_turns(number) for number in range(8))
    assert sampler.tokens_computed == len(prompt) - 1 + 8 * (3 + 2 + 3)


def test_a_failure_reaches_the_caller():
    with pytest.raises(IndexError):
        asyncio.run(EmbeddedSampler(tiny_adapters()).sample(Request(0, [999], None, 0, 1, STOP)))
