"""Training where each turn is a sequence of its own, against plain PEFT turn by turn."""

import asyncio

import numpy as np
import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM

from harness import SOLVER, Brief, Group, HarnessError
from harness.experiment.api import flags
from harness.experiment.budget import Budget
from harness.experiment.config import resolve
from harness.experiment.context import Position, StepContext
from harness.experiment.protocol_files import presets
from harness.experiment.runtime import Runtime
from harness.experiment.symptoms import Watch
from harness.models.attention import Tree
from harness.training.packing import examples_of, micro_batches
from tests.helpers import NANO_FOLDER, one_step, plain_logprobs

KL, CLIP = 0.1, 0.2
SHORT = {"agent.max_turns": 4, "agent.max_reply_tokens": 12, "learner.kl": KL}


class Recorded:
    """A sampler that notes what it was asked, apart from the episode's own record."""

    def __init__(self, sampler):
        self.sampler, self.turns = sampler, {}

    async def sample(self, request):
        prompt = list(request.tokens)
        turns = self.turns.setdefault(request.episode, [])
        sample = await self.sampler.sample(request)
        turns.append((prompt, sample))
        return sample

    def release(self, episode):
        self.sampler.release(episode)


def started(lite, protocol, model="nano", **settings):
    config = resolve(flags(SHORT | settings, method="zero_rl", protocol=protocol, model=model))
    runtime = Runtime(config, lite)
    runtime.adapters.add(SOLVER)
    torch.manual_seed(0)
    for parameter in runtime.adapters.parameters(SOLVER).values():
        parameter.data.normal_(std=0.01)
    runtime.adapters.changed(SOLVER)
    runtime.sampler = Recorded(runtime.sampler)
    return runtime, StepContext(
        runtime, Position(0, 0, Budget.of(steps=1), {"steps": 0}), {}, Watch()
    )


def of_reply(model, prompt, reply):
    return plain_logprobs(model, prompt + reply)[-len(reply) :]


def assert_equals_plain_peft(runtime, episodes, rewards, folder, base=NANO_FOLDER, unguided=None):
    runtime.adapters.save(SOLVER, folder)
    start, model = (AutoModelForCausalLM.from_pretrained(base, dtype="float32") for _ in range(2))
    model = PeftModel.from_pretrained(model, folder, is_trainable=True).eval()
    scaled = (np.array(rewards) - np.mean(rewards)) / (np.std(rewards, ddof=1) + 1e-6)
    recorded = list(runtime.sampler.turns.values())
    tokens, expected = sum(len(s.tokens) for turns in recorded for _, s in turns), 0.0
    for turns, advantage in zip(recorded, scaled.tolist(), strict=True):
        for prompt, sample in turns:
            trained_under = unguided(prompt) if unguided else prompt
            with torch.no_grad():
                old = of_reply(model, prompt, sample.tokens)
                reference = of_reply(start, trained_under, sample.tokens)
            assert old.tolist() == pytest.approx(sample.logprobs, abs=2e-3)
            new = of_reply(model, trained_under, sample.tokens)
            ratio = (new - old).exp()
            gain = torch.min(ratio * advantage, ratio.clip(1 - CLIP, 1 + CLIP) * advantage)
            gain = gain * (old - torch.tensor(sample.logprobs)).exp()
            loss = (KL * ((reference - new).exp() - (reference - new) - 1) - gain).sum() / tokens
            loss.backward()
            expected += loss.item()

    metrics = runtime.learner.accumulate_gradients(SOLVER, [Group(episodes, rewards)])
    ours = torch.cat([p.grad.flatten() for p in runtime.adapters.parameters(SOLVER).values()])
    theirs = torch.cat([p.grad.flatten() for n, p in model.named_parameters() if "lora_" in n])
    assert metrics["loss"] == pytest.approx(expected, abs=1e-4)
    assert theirs.norm() > 0.01 and (ours - theirs).norm() < 1e-3 * theirs.norm()


@pytest.mark.parametrize(
    ("protocol", "settings"),
    [
        ("verl_agent", {}),
        ("verl_agent", {"learner.micro_batch_tokens": 1}),
        ("react", {"agent.examples": 1, "learner.micro_batch_tokens": 300}),
        ("default", {"agent.window": 1}),
        ("eto", {}),
    ],
)
def test_loss_and_gradients_equal_plain_peft_turn_by_turn(lite, protocol, settings, tmp_path):
    runtime, context = started(lite, protocol, **settings)
    (episodes,) = asyncio.run(context.sample(SOLVER, [Brief(lite.tasks("train")[0])], 3))
    assert all(len(e.windows) == (0 if protocol == "eto" else len(e.turns)) for e in episodes)
    assert_equals_plain_peft(runtime, episodes, [1, 0, 0.25], tmp_path)


@pytest.mark.slow
def test_the_same_holds_for_a_pretrained_model(lite, tmp_path):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    runtime, context = started(lite, "verl_agent", name, dtype="float32")
    (episodes,) = asyncio.run(context.sample(SOLVER, [Brief(lite.tasks("train")[0])], 2))
    assert_equals_plain_peft(runtime, episodes, [1, 0], tmp_path, name)


def test_a_guided_episode_trains_without_its_plan_at_every_turn(lite, tmp_path):
    runtime, context = started(lite, "verl_agent")
    task, chat = lite.tasks("train")[0], runtime.agent.chat
    briefs = [Brief(task), Brief(task, plan=("look", "inventory"))]
    (plain,), (guided,) = asyncio.run(context.sample(SOLVER, briefs, 1))
    guided.training_prompt = plain.prompt
    context._retell([plain, guided])
    plan = lite.prompts.plan.format(actions="look; inventory")
    assert all(plan in chat.decode(tuple(window.prompt)) for window in guided.windows)

    def unguided(prompt):
        text = chat.decode(tuple(prompt)).replace(f"\n\n{plan}", "").replace(f"\n{plan}", "")
        return list(chat.encode(text))

    assert_equals_plain_peft(runtime, [plain, guided], [0, 1], tmp_path, unguided=unguided)
    assert guided.log_ratio and plain.log_ratio is None
    guided.training_prompt = [1, 2, 3]
    with pytest.raises(HarnessError, match="sampled in this step"):
        context.update(SOLVER, [Group([plain, guided], [0, 1])])


def test_a_history_that_is_written_afresh_is_still_computed_once(lite):
    runtime, context = started(lite, "react")
    (episodes,) = asyncio.run(context.sample(SOLVER, [Brief(lite.tasks("train")[0])], 4))
    examples = [example for episode in episodes for example in examples_of(episode)]
    (batches,) = micro_batches(examples, 512)
    trees = [Tree.of([examples[i].tokens for i in batch], "cpu") for batch in batches]
    longest = max(len(example.tokens) for example in examples)
    assert len(examples) == 16 and longest > 512
    assert sum(len(tree.tokens) for tree in trees) < 2.5 * longest
    assert runtime.sampler.sampler.tokens_computed < 2 * longest


@pytest.mark.parametrize("protocol", presets())
@pytest.mark.parametrize("method", ["actguide:always_on", "explorer_zero"])
def test_every_protocol_takes_a_step(protocol, method):
    table = method.partition(":")[0]
    sizes = {"tasks_per_step": 1} if table == "actguide" else {"proposer_scenes": 1}
    settings = SHORT | {"protocol": protocol, table: sizes | {"group_size": 2}}
    context = one_step(method, settings, of=8)
    adapter = context.updates[0][0]
    assert context.metrics[f"logprob_gap/{adapter}"] < 1e-3
    assert 0 <= context.metrics[f"invalid_actions/{adapter}"] <= 1
