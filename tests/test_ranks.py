"""Two ranks under the real `torchrun`, against one process. The ranks run this file too."""

import os
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from random import Random

import pytest
import torch
from safetensors.torch import load_file
from torch.distributed.tensor import DTensor

from harness import Group, HarnessError
from harness.core.run_folder import RunFolder
from harness.experiment.api import flags
from harness.experiment.config import resolve
from harness.experiment.launch import lead
from harness.experiment.learners import load_learner
from harness.models import layers
from harness.models.adapters import WEIGHTS
from harness.models.attention import Tree
from harness.models.locate import weights_hash
from harness.training.learner import OPTIMIZER
from harness.training.packing import Example, examples_of, micro_batches
from harness.training.settings import shards
from tests import helpers
from tests.test_learner import gradients, make_groups

MOE = {"head_dim": 8, "num_experts": 5, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
CASES = [(name, shard) for name in ("qwen3", "qwen3_moe") for shard in (False, True)]
CASES += [("gemma2", True)]  # tied weights, and no flat rows
SETTINGS = {"rank": 4, "kl": 0.1, "learning_rate": 0.01, "max_logprob_gap": 100}
RUN = [
    *("-m", "harness", "run", "--method", "zero_rl", "--steps", "4", "--eval-tasks", "2"),
    *(
        "--set",
        "zero_rl.tasks_per_step=2",
        "--set",
        "learner.kl=0.01",
        "--set",
        "eval.curve_points=0",
    ),
]


def learner_of(model, shard, **more):
    learner = SETTINGS | {"micro_batch_tokens": 70, "shard": shard}
    settings = {f"learner.{key}": value for key, value in learner.items()}
    chosen = flags(settings | {"sampler.engine": "vllm"} | more, method="zero_rl", model=str(model))
    return load_learner(resolve(chosen), model)


def exercise(model, shard, folder):
    """Every call of a learner, and all that can be seen of it."""
    learner, groups, seen = learner_of(model, shard), make_groups(), {}
    episodes = [episode for group in groups for episode in group.episodes]
    episodes[0].start = lambda: "A state need not be fit to send."
    examples = [examples_of(episode, as_sampled=True)[0] for episode in episodes]

    def accumulate(name, adapter, groups):
        seen[f"{name} metrics"] = learner.accumulate_gradients(adapter, groups, dual_clip=3)
        seen[f"{name} gradients"] = gradients(learner.adapters.parameters(adapter).items())

    seen["probe"] = torch.cat(learner.probe(folder / "start", examples))
    learner.restart(folder / "start")
    seen["imitation"] = learner.imitate("solver", episodes)
    seen["lone imitation"] = learner.imitate("proposer", episodes[:1])
    learner.save(folder / "saved")
    accumulate("first", "solver", groups)
    seen["log-ratios"] = torch.tensor([e.log_ratio for e in episodes if e.training_prompt])
    silent = replace(episodes[1], sampled=[], logprobs=[])
    accumulate("lone", "proposer", [Group([episodes[0], silent], [1, 0])])
    accumulate("added", "proposer", groups[2:])
    learner.release_memory()
    seen["update"] = learner.update("solver", groups)
    learner.load(folder / "saved")
    seen["resumed update"] = learner.update("solver", groups[1:])
    for adapter in (None, "solver", "proposer", "unused"):
        seen[f"logprobs of {adapter}"] = torch.cat(learner.logprobs(adapter, examples))
    for path in sorted(folder.glob("saved/*/*.safetensors")):
        tensors = load_file(path)
        seen[f"{path.parent.name}/{path.name}"] = torch.cat(
            [tensors[key].flatten() for key in sorted(tensors) if not key.endswith("step")]
        )
    decoder = learner.adapters.backbone.decoder
    base = [weight for path, weight in decoder.layers.named_parameters() if "lora_" not in path]
    held = sum((w.to_local() if isinstance(w, DTensor) else w).numel() for w in base)
    return seen, held / sum(weight.numel() for weight in base)


def refusals(model, folder):
    def message(call, *arguments, **settings):
        with pytest.raises(HarnessError) as refusal:
            call(*arguments, **settings)
        return str(refusal.value)

    learner = learner_of(model, False, **{"learner.max_logprob_gap": 0.01})
    episodes = make_groups()[0].episodes
    learner.imitate("solver", episodes)
    learner.save(Path("unshared"))
    return {
        "unshared": message(learner.load, Path("unshared")),
        "gap": message(learner.update, "solver", make_groups()),
        "sampler": message(learner_of, model, True, **{"sampler.engine": "embedded"}),
        "device": message(learner_of, model, False, device="cuda:0"),
        "model": message(learner_of, folder, False),
    }


def as_a_rank(folder, compiled):
    rank = os.environ["RANK"]
    (folder / rank).mkdir()
    os.chdir(folder / rank)  # so that a relative path is not shared
    # As on GPUs of which only the second is short of memory, and so recomputes its layers.
    layers.DEVICES = ("cpu",)
    layers._Memory._usage = lambda _: (0, 0)
    layers._Memory._capacity = 0 if rank == "1" else 2 * layers.SPARE_BYTES
    if compiled:
        layers._compiled = lambda function: torch.compile(function, dynamic=True, backend="eager")
        layers.Layers.fused = lambda _, f, tokens: partial(layers._call_compiled, f)
    lead()
    assert not [name for name in os.environ if re.match("RANK|WORLD_SIZE|TORCHELASTIC", name)]
    found = {
        (name, shard): exercise(folder.parent / name, shard, folder / f"{name}-{shard}")
        for name, shard in ([("qwen3", True)] if compiled else CASES)
    }
    torch.save(found if compiled else found | refusals(folder.parent / "qwen3", folder), "found")


@contextmanager
def torchrun(*arguments):
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    with subprocess.Popen(
        [*command, *map(str, arguments)],
        cwd=Path(__file__).parents[1],
        env=os.environ | {"OMP_NUM_THREADS": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            yield process
        finally:
            process.terminate()


def finish(*arguments):
    with torchrun(*arguments) as process:
        output, errors = process.communicate(timeout=600)
    return subprocess.CompletedProcess(arguments, process.returncode, output, errors)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(helpers.ARCHITECTURES, "qwen3_moe", MOE)
        for name in dict(CASES):
            helpers.tiny_model(name).save_pretrained(folder / name)
    return folder


def on_two_ranks(models, mode):
    (models / mode).mkdir()
    helpers.succeeded(finish("-m", "tests.test_ranks", models / mode))
    return torch.load(models / mode / "0" / "found")


@pytest.fixture(scope="module")
def two_ranks(models):
    return on_two_ranks(models, "plain")


def assert_as_one_rank(found, model, folder):
    expected, _ = exercise(model, False, folder)
    assert found.keys() == expected.keys() >= {f"solver/{WEIGHTS}", f"proposer/{OPTIMIZER}"}
    for name, value in expected.items():
        if isinstance(value, dict):
            assert found[name] == pytest.approx(value, rel=2e-4, abs=1e-6), name
        else:
            assert (found[name] - value).norm() < 2e-4 * value.norm(), name


@pytest.mark.parametrize(("architecture", "shard"), CASES)
def test_two_ranks_give_one_ranks_gradients(architecture, shard, two_ranks, models, tmp_path):
    found, share_held = two_ranks[architecture, shard]
    assert_as_one_rank(found, models / architecture, tmp_path)
    assert share_held == pytest.approx(0.5 if shard else 1, abs=0.08)


@pytest.mark.slow
def test_compiled_sharded_layers_notice_a_change_of_adapter(models, tmp_path):
    found, _ = on_two_ranks(models, "compiled")["qwen3", True]
    assert_as_one_rank(found, models / "qwen3", tmp_path)


@pytest.mark.parametrize(
    ("case", "words"),
    [
        ("unshared", "On rank 1: No such file"),
        ("gap", "log-probabilities differ"),
        ("sampler", "learner.shard=false"),
        ("device", "set device=cuda"),
        ("model", "Cannot load the model"),
    ],
)
def test_rank_0_gets_each_refusal_and_the_others_go_on_serving(case, words, two_ranks):
    assert words in two_ranks[case]


@pytest.mark.parametrize("ranks", [2, 3, 8, 70])
def test_ranks_get_even_shares_that_keep_prefixes_together(ranks):
    rng = Random(0)
    prompts = [[group] * 500 for group in range(8)]
    examples = [Example(p + [n] * rng.randint(50, 400), [1]) for n in range(8) for p in prompts]
    shares = micro_batches(examples, 10**6, ranks)
    assert len(shares) == ranks
    assert sorted(i for share in shares for batch in share for i in batch) == list(range(64))

    def tokens(batches):
        rows = ([examples[i].tokens for i in batch] for batch in batches)
        return sum(len(Tree.of(row, torch.device("cpu")).tokens) for row in rows)

    alone = tokens(micro_batches(examples, 10**6)[0])
    assert max(map(tokens, shares)) <= alone / ranks + 900
    assert sum(map(tokens, shares)) <= alone + 500 * (ranks - 1)


def test_a_base_is_sharded_only_where_it_is_large_or_that_is_asked():
    assert [shards("auto", size, 80, 8) for size in (8, 32, 33, 61)] == [False, False, True, True]
    assert shards(True, 8, 80, 2) and not shards(False, 61, 80, 2)
    assert not shards(True, 61, 80, 1)


def rank_0_of(launcher):
    children = Path(f"/proc/{launcher.pid}/task/{launcher.pid}/children").read_text().split()
    variables = {pid: Path(f"/proc/{pid}/environ").read_bytes().split(b"\0") for pid in children}
    return next(int(pid) for pid in children if b"RANK=0" in variables[pid])


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="finds the ranks in /proc")
def test_a_run_finishes_and_when_killed_resumes_to_the_same_result(tmp_path, monkeypatch):
    whole, killed, moved = (RunFolder(tmp_path / name) for name in ("whole", "killed", "moved"))
    result = finish(*RUN, "--out", whole.path)
    assert helpers.succeeded(result).count("Report:") == 1
    assert result.stderr.count("Training: 4/4") == 1 and "[rank" not in result.stderr
    assert any(row.get("grad_norm/solver") for row in whole.read_metrics()[3:])

    with torchrun(*RUN, "--out", killed.path) as launcher:
        while launcher.poll() is None and not list(killed.checkpoints.glob("step-00000[23]")):
            time.sleep(0.01)
        first = rank_0_of(launcher)
        launcher.kill()  # so that nothing but rank 0's death can end rank 1
        os.kill(first, signal.SIGKILL)
        _, errors = launcher.communicate(timeout=20)  # until rank 1 lets go of the pipes
    assert "Traceback" not in errors and not killed.scores.exists()
    shutil.copytree(killed.path, moved.path)

    helpers.succeeded(finish(*RUN, "--out", killed.path))
    assert weights_hash(killed.adapter) == weights_hash(whole.adapter)
    assert killed.scores.read_bytes() == whole.scores.read_bytes()
    ours, theirs = ([r | {"cost/seconds": 0} for r in f.read_metrics()] for f in (killed, whole))
    assert ours == theirs

    # The ranks that a run starts itself are the same as torchrun's.
    own = RunFolder(shutil.copytree(moved.path, tmp_path / "own"))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    helpers.succeeded(helpers.harness(*RUN[2:], "--out", own.path, "--set", "ranks=2"))
    assert weights_hash(own.adapter) == weights_hash(whole.adapter)

    helpers.succeeded(helpers.harness(*RUN[2:], "--out", moved.path))
    for alone, shared in zip(moved.read_metrics(), theirs, strict=True):
        assert alone | {"cost/seconds": 0} == pytest.approx(shared, rel=1e-2, abs=1e-4)


@pytest.mark.slow
def test_bad_input_gets_one_message():
    result = finish("-m", "harness", "run", "--method", "zero_lr")
    assert result.stderr.count("Unknown method") == 1 and "[rank" not in result.stderr
    assert result.returncode and "exitcode: 2" in result.stderr


if __name__ == "__main__":
    as_a_rank(Path(sys.argv[1]), compiled=sys.argv[1].endswith("compiled"))
