"""Makes a `nano` model from an environment's scripted play."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from random import Random

import torch
from transformers.utils import logging

from harness.core.errors import HarnessError
from harness.core.files import atomic
from harness.core.seeds import derive_seed
from harness.core.types import Episode, Task
from harness.envs.base import Environment
from harness.experiment.progress import progress
from harness.models.backbone import Backbone
from harness.models.chat import Chat
from harness.models.locate import PRETRAINING
from harness.models.nano_design import MAX_CONTEXT, new_model, train_tokenizer
from harness.rollout.agent import Agent
from harness.rollout.protocol import AgentSettings, Protocol
from harness.training.packing import Example, token_logprobs

SCRIPTS_PER_TASK = 3
TASKS_PER_STEP = 7
TOKENIZER_STEPS = 150
WARMUP_STEPS = 50
LEARNING_RATE = 3e-3
OBSERVATION_WEIGHT = 0.25
"""Predicting observations teaches the copying of names sooner than the replies alone would."""


async def pretrain(env: Environment, out: Path, steps: int, seed: int) -> None:
    """Cross-entropy on scripts that are each seen once. Only training tasks are played."""
    if out.exists():
        raise HarnessError(f"{out} already exists.")
    with progress("Pretraining", steps) as advance:
        await _pretrain(env, out, steps, seed, advance)


async def _pretrain(
    env: Environment, out: Path, steps: int, seed: int, advance: Callable[[str], None]
) -> None:
    tasks = env.tasks(env.splits.train)
    protocol = Protocol(AgentSettings(max_context=MAX_CONTEXT))

    spelling = Agent(env, Chat(train_tokenizer([])), protocol)
    texts = [
        spelling.chat.decode((*episode.prompt, *episode.tokens))
        for step in range(min(steps, TOKENIZER_STEPS))
        for episode in await _play(spelling, tasks, derive_seed(seed, step), 0)
    ]
    tokenizer = train_tokenizer(texts, env.nano.words)
    agent = Agent(env, Chat(tokenizer), protocol)

    torch.manual_seed(seed)
    model = new_model(tokenizer)
    backbone = Backbone(model)
    optimizers = _optimizers(model)
    # Without the CPU's own bfloat16 instructions, bfloat16 is far slower than float32.
    bfloat16 = torch.cpu._is_avx512_bf16_supported()
    for step in range(steps):
        episodes = await _play(agent, tasks, derive_seed(seed, step), step / steps)
        with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
            loss = _loss(backbone, episodes)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        rate = LEARNING_RATE * min((step + 1) / WARMUP_STEPS, 1, 2 * (1 - step / steps))
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = rate
            optimizer.step()
            optimizer.zero_grad()
        advance(f"loss {loss.item():.3f}")

    logging.disable_progress_bar()
    with atomic(out) as folder:
        model.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        recipe = {"steps": steps, "seed": seed, "tasks": len(tasks), "bfloat16": bfloat16}
        (folder / PRETRAINING).write_text(json.dumps(recipe, indent=2) + "\n")


async def _play(agent: Agent, tasks: Sequence[Task], seed: int, elapsed: float) -> list[Episode]:
    rng = Random(seed)
    return [
        await agent.replay(agent.env.script(task, rng, elapsed))
        for task in rng.choices(tasks, k=TASKS_PER_STEP)
        for _ in range(SCRIPTS_PER_TASK)
    ]


def _loss(backbone: Backbone, episodes: list[Episode]) -> torch.Tensor:
    examples, weights = [], []
    for episode in sorted(episodes, key=lambda episode: episode.prompt):
        tokens = episode.prompt + episode.tokens
        examples.append(Example(tokens, list(range(len(episode.prompt), len(tokens)))))
        weights.append(torch.full([len(episode.tokens)], OBSERVATION_WEIGHT))
        weights[-1][episode.sampled] = 1
    weight = torch.cat(weights)
    return -(token_logprobs(backbone, examples) * weight).sum() / weight.sum()


def _optimizers(model: torch.nn.Module) -> list[torch.optim.Optimizer]:
    """Muon for the layers' matrices, and AdamW for what it is not meant for."""
    named = dict(model.named_parameters())
    matrices = {name for name in named if name.endswith("_proj.weight")}
    return [
        torch.optim.Muon(
            [p for name, p in named.items() if name in matrices], adjust_lr_fn="match_rms_adamw"
        ),
        torch.optim.AdamW(
            [p for name, p in named.items() if name not in matrices], betas=(0.9, 0.98), fused=True
        ),
    ]
