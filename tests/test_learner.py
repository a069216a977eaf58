import asyncio
from random import Random

import numpy as np
import pytest
import torch
from peft import PeftModel

from harness import Brief, Episode, Group, HarnessError, Task
from harness.models import backbone
from harness.models.adapters import Adapters
from harness.models.attention import Tree
from harness.models.loading import load_backbone
from harness.sampling.embedded import EmbeddedSampler
from harness.training.grpo import advantages, surrogate
from harness.training.learner import PROBE_SHIFT, Learner
from harness.training.packing import Example, examples_of, micro_batches
from harness.training.settings import LearnerSettings
from tests.helpers import (
    ARCHITECTURES,
    NANO_FOLDER,
    VOCABULARY,
    plain_logprobs,
    tiny_adapters,
    tiny_model,
)


def make_groups():
    """With shared prompts, twins, an episode that starts another, and two guided episodes."""
    rng, groups = Random(0), []
    for rewards in ([1, 0, 0, 0.5], [0, 0, 0], [0.2, 0.9, 0.2, 1]):
        prompt = [1, 2, 3, *rng.choices(range(VOCABULARY), k=rng.randint(3, 20))]
        episodes = []
        for _ in rewards:
            tokens = [7, 8, *rng.choices(range(VOCABULARY), k=rng.randint(2, 30))]
            sampled = [i for i in range(len(tokens)) if i % 5 < 3]
            episodes.append(
                Episode(Task("t", "train", ""), "", prompt, tokens=tokens, sampled=sampled)
            )
        groups.append(Group(episodes, rewards))
    first, twin, stub, _ = groups[0].episodes
    twin.tokens, twin.sampled = first.tokens, first.sampled
    stub.tokens, stub.sampled = first.tokens[:2], [0, 1]
    for guided in groups[2].episodes[1:3]:
        guided.training_prompt, guided.prompt = guided.prompt, [*guided.prompt, 50, 51]
    for episode in (episode for group in groups for episode in group.episodes):
        episode.logprobs = [rng.uniform(-7, -3) for _ in episode.sampled]
    return groups


def sampled_logprobs(model, prompt, episode):
    every = plain_logprobs(model, prompt + episode.tokens)
    return every[[len(prompt) + index - 1 for index in episode.sampled]]


def plain_loss(model, start, groups, kl, average="step", dual_clip=None, clip=0.2, cap=2.0):
    """GRPO written out one episode at a time, with nothing from the learner."""
    losses, group_losses = [], []
    for group in groups:
        rewards = np.array(group.rewards)
        scaled = (rewards - rewards.mean()) / (rewards.std(ddof=1) + 1e-6)
        gains, divergences = [], []
        for episode, advantage in zip(group.episodes, scaled.tolist(), strict=True):
            prompt = episode.training_prompt or episode.prompt
            with torch.no_grad():
                old = sampled_logprobs(model, episode.prompt, episode)
                reference = sampled_logprobs(start, prompt, episode)
            new = sampled_logprobs(model, prompt, episode)
            ratio = torch.exp(new - old)
            gain = torch.min(ratio * advantage, torch.clip(ratio, 1 - clip, 1 + clip) * advantage)
            if dual_clip and advantage < 0:
                gain = gain.clip(min=dual_clip * advantage)
            gains.append(gain * torch.exp(old - torch.tensor(episode.logprobs)).clip(max=cap))
            divergences.append(torch.exp(reference - new) - (reference - new) - 1)
        gain, divergence = torch.cat(gains), torch.cat(divergences)
        losses.append(kl * divergence - gain)
        group_losses.append(kl / len(group.episodes) * divergence.sum() - gain.mean())
    return (torch.cat(losses) if average == "step" else torch.stack(group_losses)).mean()


def as_peft(adapters, name, folder, architecture="qwen3"):
    adapters.save(name, folder / name)
    base = tiny_model(architecture)
    return PeftModel.from_pretrained(base, folder / name, is_trainable=True).eval()


def assert_same_gradients(adapters, model):
    ours = gradients(adapters.parameters("solver").items())
    theirs = gradients(model.named_parameters())
    assert theirs.norm() > 0.01
    assert (ours - theirs).norm() < 1e-4 * theirs.norm()


def gradients(named):
    return torch.cat([p.grad.flatten() for name, p in named if "lora_" in name])


@pytest.mark.parametrize(
    ("architecture", "budget", "kl"),
    [(name, 10_000, 0.1) for name in ARCHITECTURES]
    + [("qwen3", budget, kl) for budget in (1, 70) for kl in (0, 0.1)],
)
def test_loss_and_gradients_equal_plain_peft(architecture, budget, kl, tmp_path, monkeypatch):
    monkeypatch.setattr(backbone, "LOGITS_PER_CHUNK", 11 * VOCABULARY)
    adapters, groups = tiny_adapters(architecture, ["solver", "other"]), make_groups()
    model = as_peft(adapters, "solver", tmp_path, architecture)
    expected = plain_loss(model, tiny_model(architecture), groups, kl)
    expected.backward()

    learner = Learner(adapters, LearnerSettings(kl=kl, micro_batch_tokens=budget))
    metrics = learner.accumulate_gradients("solver", groups)
    assert metrics["loss"] == pytest.approx(expected.item(), abs=1e-5)
    assert_same_gradients(adapters, model)
    assert all(parameter.grad is None for parameter in adapters.parameters("other").values())


@pytest.mark.parametrize(("average", "dual_clip"), [("step", 1.5), ("group", None)])
def test_a_later_stage_and_actguides_settings_equal_plain_peft(average, dual_clip, tmp_path):
    adapters, groups = tiny_adapters(names=["solver", "earlier"]), make_groups()
    model, start = (as_peft(adapters, name, tmp_path) for name in ("solver", "earlier"))
    expected = plain_loss(model, start, groups, 0.1, average, dual_clip)
    assert abs(expected - plain_loss(model, start, groups, 0.1)) > 1e-3
    expected.backward()

    learner = Learner(adapters, LearnerSettings(kl=0.1, average=average, micro_batch_tokens=70))
    learner.restart(tmp_path / "earlier")
    assert learner.accumulate_gradients("fresh", groups)["kl"] == pytest.approx(0, abs=1e-6)
    adapters.load("solver", tmp_path / "solver")
    metrics = learner.accumulate_gradients("solver", groups, dual_clip)
    assert metrics["loss"] == pytest.approx(expected.item(), abs=1e-5)
    assert_same_gradients(adapters, model)
    for guided in groups[2].episodes[1:3]:
        prompts = (guided.training_prompt, guided.prompt)
        unguided, as_sampled = (sampled_logprobs(model, p, guided).sum().item() for p in prompts)
        assert guided.log_ratio == pytest.approx(unguided - as_sampled, abs=1e-3)


@pytest.mark.parametrize(
    ("unguided", "guided", "advantage", "dual_clip", "objective", "slope"),
    [
        (0.2, 0.8, 2, None, 0.5, 0.5),  # rewarded, and unlikely without the plan: ratio 1/4
        (0.6, 0.4, 2, None, 2.4, 0),  # already likelier without it: clipped at 1.2
        (0.2, 0.8, -1, None, -0.8, 0),  # penalised, and already unlikely: clipped at 0.8
        (0.5, 0.1, -1, None, -5, -5),
        (0.5, 0.1, -1, 3, -3, 0),
        (0.5, 0.25, -1, 3, -2, -2),
    ],
)
def test_the_mixed_ratio_by_hand(unguided, guided, advantage, dual_clip, objective, slope):
    logprob = torch.tensor(unguided).log().requires_grad_()
    value = surrogate(logprob, torch.tensor(guided).log(), torch.tensor(advantage), 0.2, dual_clip)
    value.backward()
    assert (value.item(), logprob.grad.item()) == pytest.approx((objective, slope))


def test_imitation_equals_the_models_own_loss_and_an_adamw_step(tmp_path):
    adapters = tiny_adapters()
    episodes = [episode for group in make_groups()[:2] for episode in group.episodes]
    model = as_peft(adapters, "solver", tmp_path)
    ids = torch.zeros(len(episodes), 60, dtype=torch.long)
    labels = torch.full_like(ids, -100)
    for row, episode in enumerate(episodes):
        tokens, replies = (
            episode.prompt + episode.tokens,
            np.add(episode.sampled, len(episode.prompt)),
        )
        ids[row, : len(tokens)] = torch.tensor(tokens)
        labels[row, replies] = ids[row, replies]
    loss = model(input_ids=ids, labels=labels).loss
    loss.backward()
    weights = [parameter for parameter in model.parameters() if parameter.requires_grad]
    norm = torch.nn.utils.clip_grad_norm_(weights, 1.0)
    torch.optim.AdamW(weights, 0.01, weight_decay=0).step()

    learner = Learner(adapters, LearnerSettings(learning_rate=0.01, micro_batch_tokens=70))
    metrics = learner.imitate("solver", episodes)
    assert metrics["cross_entropy"] == pytest.approx(loss.item(), abs=1e-5)
    assert metrics["grad_norm"] == pytest.approx(norm.item(), rel=1e-4)
    for ours, theirs in zip(adapters.parameters("solver").values(), weights, strict=True):
        assert torch.allclose(ours, theirs, atol=1e-4)


@pytest.mark.parametrize("earlier", [[], ["solver"]])
def test_a_probe_moves_the_logprobs_as_peft_finds_and_leaves_no_trace(earlier, tmp_path):
    probed, plain = (Learner(tiny_adapters(names=earlier), LearnerSettings()) for _ in range(2))
    episodes = make_groups()[1].episodes
    examples = [examples_of(episode, as_sampled=True)[0] for episode in episodes]
    random_state = torch.get_rng_state()
    found = torch.cat(probed.probe(tmp_path, examples))
    assert torch.equal(torch.get_rng_state(), random_state)
    model = PeftModel.from_pretrained(tiny_model(), tmp_path)
    expected = torch.cat([sampled_logprobs(model, episode.prompt, episode) for episode in episodes])
    assert torch.allclose(found, expected, atol=1e-4)
    assert (found - torch.cat(probed.logprobs(None, examples))).abs().mean() >= PROBE_SHIFT

    assert probed.adapters.names == earlier
    assert probed.imitate("solver", episodes) == plain.imitate("solver", episodes)
    ours, theirs = (each.adapters.backbone.model.state_dict() for each in (probed, plain))
    assert ours.keys() == theirs.keys()
    assert all(torch.equal(ours[name], theirs[name]) for name in ours)


def test_advantages():
    assert advantages([1, 0, 0, 0]) == pytest.approx([1.5, -0.5, -0.5, -0.5], abs=1e-5)
    assert advantages([0.1] * 3) == [0, 0, 0]


def test_a_row_has_no_padding_and_each_prefix_once():
    tree = Tree.of([[1, 2, 3], [1, 2, 3, 4], [1, 2, 5], [6]], torch.device("cpu"))
    assert tree.tokens.tolist() == [1, 2, 3, 4, 5, 6]
    assert tree.positions.tolist() == [0, 1, 2, 3, 2, 0]
    examples = [Example(tokens, [1]) for tokens in ([9] * 8, [1, 2, 5], [6, 7], [1, 2, 3])]
    assert micro_batches(examples, 4) == [[[3, 1], [2], [0]]]


def test_skipping_collapsed_groups_drops_only_their_kl():
    def trained(**settings):
        learner = Learner(tiny_adapters(), LearnerSettings(**settings))
        return learner.accumulate_gradients("solver", make_groups())["trained_tokens"]

    collapsed = sum(len(episode.sampled) for episode in make_groups()[1].episodes)
    assert trained(skip_collapsed=True) == trained(kl=0) == trained() - collapsed


def test_a_sampler_that_serves_other_weights_stops_the_run():
    adapters = tiny_adapters()
    before = [parameter.clone() for parameter in adapters.parameters("solver").values()]
    with pytest.raises(HarnessError, match="log-probabilities differ"):
        Learner(adapters, LearnerSettings()).update("solver", make_groups())
    assert all(map(torch.equal, before, adapters.parameters("solver").values()))


@pytest.mark.parametrize(
    ("device", "dtype", "tolerance"),
    [
        ("cpu", "float32", 1e-4),
        ("cpu", "bfloat16", 0.05),
        ("cuda", "float32", 1e-3),
        ("cuda", "bfloat16", 0.05),
    ],
)
def test_sampler_and_learner_agree_as_the_policy_moves(agent, device, dtype, tolerance):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("no CUDA GPU")
    adapters = Adapters(load_backbone(NANO_FOLDER, device, dtype), 8, 8, seed=0)
    sampler, learner = (
        EmbeddedSampler(adapters),
        Learner(adapters, LearnerSettings(learning_rate=3e-3)),
    )
    briefs = [Brief(task, max_turns=8) for task in agent.env.tasks("train")[:2] for _ in range(4)]
    for _ in range(4):
        policy = agent.policy(sampler, adapters.current("solver"))
        episodes = asyncio.run(agent.run_all(briefs, range(8), policy))
        metrics = learner.update("solver", [Group(episodes, [1, 0] * 4)])
        assert metrics["logprob_gap"] < tolerance
    assert metrics["kl"] > 0.005
