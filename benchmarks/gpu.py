"""Checks the learner's CUDA paths, then times it beside plain transformers + PEFT.

Models have Qwen3's shapes and random weights, and tokens are random. The agent groups' lengths are
real: agent_turns.jsonl holds, for 32 tasks that `nano` played 8 times each in `alfworld_lite`,
the prompt's two parts and each episode's alternating reply and observation lengths.
Needs one GPU with 80 GB. Prints a JSON object for each result, and exits 1 if a check fails.
"""

import argparse
import asyncio
import gc
import json
import math
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib.metadata import version
from pathlib import Path
from random import Random
from typing import Any, NamedTuple
from unittest.mock import patch

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from peft.helpers import disable_input_dtype_casting
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import AutoConfig, AutoModelForCausalLM

from harness import Episode, Group, Task
from harness.models import layers
from harness.models.adapters import Adapters
from harness.models.backbone import Backbone
from harness.sampling.base import Request
from harness.sampling.embedded import EmbeddedSampler
from harness.training import grpo
from harness.training.learner import Learner
from harness.training.packing import examples_of
from harness.training.settings import LearnerSettings

Record = dict[str, Any]

DEVICE = "cuda"
RANK = 16
MICRO_BATCH_TOKENS = 16_384
VOCABULARY = 151_936
DEFAULT_KL = LearnerSettings().kl
QWEN3: Record = {
    "vocab_size": VOCABULARY,
    "num_attention_heads": 32,
    "head_dim": 128,
    "max_position_embeddings": 40_960,
    "rope_parameters": {"rope_type": "default", "rope_theta": 1e6},
}
DENSE, MOE = "Qwen3-4B", "Qwen3-30B-A3B"
SHAPES: dict[str, Record] = {
    DENSE: {
        "model_type": "qwen3",
        "num_hidden_layers": 36,
        "hidden_size": 2560,
        "num_key_value_heads": 8,
        "intermediate_size": 9728,
        "tie_word_embeddings": True,
    },
    MOE: {
        "model_type": "qwen3_moe",
        "num_hidden_layers": 48,
        "hidden_size": 2048,
        "num_key_value_heads": 4,
        "moe_intermediate_size": 768,
        "num_experts": 128,
        "num_experts_per_tok": 8,
        "norm_topk_prob": True,
    },
}


# Models and episodes


def build(shape: str, **changes: Any) -> Any:
    """The same random bfloat16 weights at every call."""
    config = AutoConfig.for_model(**QWEN3 | SHAPES[shape] | changes)
    torch.manual_seed(0)
    with torch.device(DEVICE):
        return AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).requires_grad_(False)


def make_adapters(model: Any) -> Adapters:
    adapters = Adapters(Backbone(model), RANK, RANK, seed=0)
    for name in ("proposer", "solver"):
        adapters.add(name)
    return adapters


def make_learner(adapters: Adapters, kl: float, tokens: int = MICRO_BATCH_TOKENS) -> Learner:
    # Random tokens come from no sampler, so there is no gap to guard.
    settings = LearnerSettings(kl=kl, micro_batch_tokens=tokens, max_logprob_gap=1e9)
    return Learner(adapters, settings)


def random_tokens(rng: Random, count: int) -> list[int]:
    return rng.choices(range(VOCABULARY), k=count)


def make_group(rng: Random, prompt: list[int], turns: Sequence[Sequence[int]]) -> Group:
    """An episode for each list of alternating reply and observation lengths."""
    episodes = []
    for lengths in turns:
        episode = Episode(Task("random", "train", ""), "", prompt)
        for index, length in enumerate(lengths):
            if index % 2 == 0:
                episode.sampled += range(len(episode.tokens), len(episode.tokens) + length)
            episode.tokens += random_tokens(rng, length)
        episode.logprobs = [-math.log(VOCABULARY)] * len(episode.sampled)
        episodes.append(episode)
    return Group(episodes, [rng.random() for _ in episodes])


def unshared_steps(length: int, count: int) -> list[list[Group]]:
    """Two sequences a step, the fewest that have advantages. Only a first token is not trained."""
    rng = Random(0)
    return [[make_group(rng, random_tokens(rng, 1), [[length - 1]] * 2)] for _ in range(count)]


def agent_steps() -> list[list[Group]]:
    rng, lines = Random(0), Path(__file__).with_name("agent_turns.jsonl").read_text().splitlines()
    played = [json.loads(line) for line in lines]
    system = random_tokens(rng, played[0]["system"])
    groups = [
        make_group(rng, system + random_tokens(rng, task["opening"]), task["episodes"])
        for task in played
    ]
    return [groups[start : start + 8] for start in range(0, len(groups), 8)]


def varied_steps(count: int) -> list[list[Group]]:
    """Long episodes of invented lengths that do not repeat, so that planning for one is timed."""
    rng = Random(0)
    turns = [[[rng.randrange(1000, 15_000)] for _ in range(4)] for _ in range(count)]
    return [[make_group(rng, random_tokens(rng, 1000), lengths)] for lengths in turns]


def episodes_of(groups: Sequence[Group]) -> list[Episode]:
    return [episode for group in groups for episode in group.episodes]


def length_of(episode: Episode) -> int:
    return len(episode.prompt) + len(episode.tokens)


# The plain computation


def plain_logprobs(model: Any, episodes: Sequence[Episode]) -> Tensor:
    """Padded on the right, which needs no mask, and with logits only where they are trained."""
    examples = [examples_of(episode, as_sampled=True)[0] for episode in episodes]
    width = max(len(example.tokens) for example in examples)
    rows = [example.tokens + [0] * (width - len(example.tokens)) for example in examples]
    ids = torch.tensor(rows, device=DEVICE)
    trained = [row * width + at for row, example in enumerate(examples) for at in example.trained]
    positions = torch.tensor(trained, device=DEVICE)
    base = model.get_base_model()
    with torch.autocast(DEVICE, torch.bfloat16, enabled=base.dtype == torch.bfloat16):
        hidden = base.model(input_ids=ids, use_cache=False).last_hidden_state.flatten(0, 1)
        logits = base.lm_head(hidden[positions - 1])
    targets = ids.flatten()[positions]
    return -torch.nn.functional.cross_entropy(logits.float(), targets, reduction="none")


def plain_gradients(model: Any, groups: Sequence[Group], kl: float, tokens: int) -> Record:
    """The learner's loss, in batches of similar lengths with at most this many padded tokens."""
    episodes = episodes_of(groups)
    advantages = [value for group in groups for value in grpo.advantages(group.rewards)]
    waiting = sorted(zip(episodes, advantages, strict=True), key=lambda pair: -length_of(pair[0]))
    trained = sum(len(episode.sampled) for episode in episodes)
    totals = torch.zeros(2, device=DEVICE)
    while waiting:
        size = max(1, tokens // length_of(waiting[0][0]))
        batch, waiting = waiting[:size], waiting[size:]
        episodes = [episode for episode, _ in batch]
        if kl:
            with torch.no_grad(), model.disable_adapter():
                reference = plain_logprobs(model, episodes)
        logprobs = plain_logprobs(model, episodes)
        old = logprobs.detach()
        sampler = old.new_tensor([value for episode in episodes for value in episode.logprobs])
        advantage = old.new_tensor([value for episode, value in batch for _ in episode.sampled])
        gain = grpo.surrogate(logprobs, old, advantage, 0.2) * grpo.mismatch_weight(old, sampler, 2)
        penalty = kl * grpo.kl_estimate(logprobs, reference) if kl else 0
        loss = (penalty - gain).sum() / trained
        loss.backward()
        totals += torch.stack([loss.detach(), (old - sampler).abs().sum() / trained])
    return dict(zip(("loss", "logprob_gap"), totals.tolist(), strict=True))


# Checks


def check(shape: str) -> Iterator[Record]:
    """Errors from plain float32 on two layers. They may be twice plain bfloat16's own."""
    rng, kl = Random(0), 0.1
    long = make_group(rng, random_tokens(rng, 200), [[300, 4000, 300], [200, 4400, 200], [90]])
    groups = [long, *agent_steps()[0][:2]]
    adapters = make_adapters(build(shape, num_hidden_layers=2))
    for name in adapters.names:
        for parameter in adapters.parameters(name).values():
            parameter.data.normal_(std=0.02)

    for name, recompute in (("solver", False), ("proposer", False), ("solver", True)):
        with tempfile.TemporaryDirectory() as folder:
            adapters.save(name, Path(folder))
            exact, rounded = (
                PeftModel.from_pretrained(base, folder, is_trainable=True)
                for base in (
                    build(shape, num_hidden_layers=2).float(),
                    build(shape, num_hidden_layers=2),
                )
            )
        with torch.no_grad():  # as the sampler's, so that `logprob_gap` is the error from them
            for episode in episodes_of(groups):
                episode.logprobs = plain_logprobs(exact, [episode]).tolist()
        expected = plain_gradients(exact, groups, kl, 4096)["loss"], take_gradient(exact)
        plain = errors(plain_gradients(rounded, groups, kl, 4096), rounded, *expected)
        with patch.object(layers, "SPARE_BYTES", math.inf if recompute else layers.SPARE_BYTES):
            metrics = make_learner(adapters, kl).accumulate_gradients(name, groups)
        ours = errors(metrics, adapters.backbone.model, *expected)
        # The loss's own error is one noisy number, so the tokens' mean error bounds it.
        bounds = plain | {"loss": plain["logprob"] / 2}
        passed = all(ours[key] <= 2 * bounds[key] for key in ours)
        case = {"check": shape, "adapter": name, "recomputed": recompute}
        yield case | {"passed": passed, "error": ours, "plain_bfloat16_error": plain}


def take_gradient(model: Any) -> Tensor:
    gradient = torch.cat([p.grad.flatten() for p in model.parameters() if p.grad is not None])
    model.zero_grad()
    return gradient


def errors(metrics: Record, model: Any, loss: float, gradient: Tensor) -> dict[str, float]:
    found = {
        "loss": abs(metrics["loss"] - loss),
        "logprob": metrics["logprob_gap"],
        "gradient": float((take_gradient(model) - gradient).norm() / gradient.norm()),
    }
    return {key: float(f"{value:.3g}") for key, value in found.items()}


# Timing


class Case(NamedTuple):
    name: str
    steps: list[list[Group]]
    """The first warms up."""
    kl: float
    plain_kernel: SDPBackend | None = None
    """The peer's best attention, if it runs: cuDNN is faster, but plans for each new length."""


def seconds(work: Callable[[], object]) -> float:
    torch.cuda.synchronize()
    started = time.perf_counter()
    work()
    torch.cuda.synchronize()
    return time.perf_counter() - started


def matmul_rate() -> float:
    """FLOP/s in a short burst, before the card's power limit lowers its clock."""
    a, b = torch.randn(2, 8192, 8192, device=DEVICE, dtype=torch.bfloat16)
    times = [seconds(lambda: [a @ b for _ in range(5)]) for _ in range(5)]
    return 5 * 2 * 8192**3 / statistics.median(times)


def needed_flops(model: Any, groups: Sequence[Group], kl: float) -> float:
    """Of the frozen base, with a group's prompt once and nothing recomputed or padded."""
    config = model.config
    active = getattr(config, "num_experts_per_tok", 1) / getattr(config, "num_experts", 1)
    weights = sum(
        weight.numel() * (active if ".experts." in name else 1)
        for name, weight in model.base_model.layers.named_parameters()
        if weight.dim() > 1 and "lora_" not in name
    )
    spans = [(0, len(group.episodes[0].prompt)) for group in groups]
    spans += [(len(episode.prompt), length_of(episode)) for episode in episodes_of(groups)]
    trained = sum(len(episode.sampled) for episode in episodes_of(groups))
    linear = 2 * weights * sum(end - start for start, end in spans)
    linear += 2 * config.hidden_size * config.vocab_size * trained
    width = config.num_hidden_layers * config.num_attention_heads * config.head_dim
    attention = 2 * width * sum(end**2 - start**2 for start, end in spans)
    return float(2 * linear + 3 * attention + (linear + attention if kl else 0))


def measure(update: Callable[[list[Group]], object], case: Case, model: Any, rate: float) -> Record:
    torch.cuda.reset_peak_memory_stats()
    warm_up, *times = (seconds(partial(update, groups)) for groups in case.steps)
    tokens = [sum(map(length_of, episodes_of(groups))) for groups in case.steps[1:]]
    flops = sum(needed_flops(model, groups, case.kl) for groups in case.steps[1:])
    return {
        "tokens_per_s": round(sum(tokens) / sum(times)),
        "each_step": [round(count / taken) for count, taken in zip(tokens, times, strict=True)],
        "step_tokens": round(statistics.mean(tokens)),
        "peak_gib": round(torch.cuda.max_memory_allocated() / 2**30, 1),
        "matmul_share": round(flops / sum(times) / rate, 3),
        "warm_up_s": round(warm_up, 1),
    }


def measure_plain(shape: str, case: Case, rate: float) -> Record:
    """With the least checkpointing that fits, and without PEFT's float32 copies of inputs."""
    config = LoraConfig(r=RANK, lora_alpha=RANK, target_modules="all-linear")
    model: Any = get_peft_model(build(shape), config).train()
    base = model.get_base_model()
    base.gradient_checkpointing_enable({"use_reentrant": False})
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(parameters, 1e-4, weight_decay=0.0, fused=True)

    def update(tokens: int, groups: list[Group]) -> None:
        optimizer.zero_grad()
        plain_gradients(model, groups, case.kl, tokens)
        torch.nn.utils.clip_grad_norm_(parameters, 1.0)
        optimizer.step()

    longest = max(length_of(episode) for groups in case.steps for episode in episodes_of(groups))
    tries = [(tokens, 0) for tokens in (8192, 6144, 4096) if tokens >= longest]
    tries += [(longest, count) for count in range(20, len(base.model.layers) + 1, 2)]
    for tokens, checkpointed in tries:
        for index, layer in enumerate(base.model.layers):
            layer.gradient_checkpointing = index < checkpointed
        try:
            with sdpa_kernel(case.plain_kernel or []), disable_input_dtype_casting(model):
                result = measure(partial(update, tokens), case, base, rate)
            return result | {"batch_tokens": tokens, "checkpointed_layers": checkpointed}
        except torch.OutOfMemoryError:
            pass
        release()
    raise SystemExit("Plain transformers + PEFT does not fit on this GPU.")


def measure_sampler(adapters: Adapters, episodes: int) -> Record:
    """Decoding with the adapter, after unshared prompts of 1,024 tokens are in the cache."""
    rng, sampler, adapter = Random(0), EmbeddedSampler(adapters), adapters.current("solver")
    histories = [random_tokens(rng, 1024) for _ in range(episodes)]

    async def extend(count: int) -> None:
        requests = (Request(n, h, adapter, n, count, frozenset()) for n, h in enumerate(histories))
        samples = await asyncio.gather(*map(sampler.sample, requests))
        for history, sample in zip(histories, samples, strict=True):
            history += sample.tokens

    prefill = seconds(lambda: asyncio.run(extend(1)))
    decode = seconds(lambda: asyncio.run(extend(32)))
    return {
        "sampler_episodes": episodes,
        "prefill_tokens_per_s": round(episodes * 1024 / prefill),
        "decode_tokens_per_s": round(episodes * 32 / decode),
    }


def release() -> None:
    gc.collect()
    torch.cuda.empty_cache()


def time_model(shape: str, cases: Sequence[Case], rate: float) -> Iterator[Record]:
    adapters, ours = make_adapters(build(shape)), []
    yield {"model": shape, "shares_prefixes": adapters.backbone.flat}
    for case in cases:
        update = partial(make_learner(adapters, case.kl).update, "solver")
        ours.append(measure(update, case, adapters.backbone.model, rate))
        yield {"learner": shape, "case": case.name, "kl": case.kl} | ours[-1]
    if shape == DENSE:
        yield from (measure_sampler(adapters, episodes) for episodes in (16, 128))
    del adapters, update
    for case, fast in zip(cases, ours, strict=True):
        release()
        if case.plain_kernel is not None:
            plain = measure_plain(shape, case, rate)
            ratio = round(fast["tokens_per_s"] / plain["tokens_per_s"], 2)
            yield {"plain": shape, "case": case.name, "kl": case.kl} | plain | {"ratio": ratio}


def results(shapes: Sequence[str]) -> Iterator[Record]:
    rate = matmul_rate()
    versions = {name: version(name) for name in ("torch", "transformers", "peft")}
    yield {"card": torch.cuda.get_device_name(), "matmul_tflops": round(rate / 1e12)} | versions
    long, agents = unshared_steps(16_384, 4), agent_steps()
    cudnn, flash = SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION
    cases = {
        DENSE: [
            Case("unshared 16,384", long, 0, cudnn),
            Case("unshared 16,384", long, DEFAULT_KL, cudnn),
            Case("agent groups", agents, 0, flash),
            Case("agent groups", agents, DEFAULT_KL, flash),
            Case("varied long groups", varied_steps(3), 0),
            Case("unshared 40,960", unshared_steps(40_960, 2), DEFAULT_KL),
        ],
        MOE: [Case("unshared 16,384", long, 0)],
    }
    for shape in shapes:
        yield from check(shape)
        release()
        yield from time_model(shape, cases[shape], rate)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", choices=list(SHAPES), default=list(SHAPES))
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("torch finds no CUDA GPU.")
    began = time.perf_counter()
    for record in results(options.shapes):
        print(json.dumps(record | {"at_s": round(time.perf_counter() - began)}), flush=True)
        if record.get("passed") is False:
            raise SystemExit("A CUDA path differs from the plain computation.")
