import json
import shutil
import subprocess
import time
from collections import Counter

import pytest
from safetensors.torch import load_file, save_file

import harness
from harness import HarnessError
from harness.core.run_folder import RunFolder
from harness.experiment.budget import Budget
from harness.experiment.config import resolve
from harness.experiment.training_loop import TrainingLoop
from harness.models.locate import weights_hash
from tests.helpers import EVERY_METHOD, HARNESS, NANO_FOLDER, rows

SELF_PLAY = {"loops": 1, "proposer_share": 0.5, "proposer_scenes": 1, "solver_tasks": 3}
TABLES = {
    "sft": {"demonstrations_per_step": 4},
    "zero_rl": {"tasks_per_step": 3, "group_size": 4, "max_turns": 20},
    "actguide": {"tasks_per_step": 3, "group_size": 4, "max_turns": 20},
    "explorer_zero": SELF_PLAY | {"group_size": 4, "max_turns": 20},
    "explorer_guide": SELF_PLAY | {"group_size": 4, "max_turns": 20},
}


def small(method):
    tables = {stage.method for stage in resolve({"method": method}).stages}
    settings = {f"{name}.{key}": value for name in tables for key, value in TABLES[name].items()}
    return settings | {"eval.tasks": 2, "eval.curve_points": 1, "learner.kl": 0.01}


def run(method, out, settings=None, **options):
    return harness.run(method, out=out, settings=small(method) | (settings or {}), **options)


def assert_same_run(ours, theirs):
    ours, theirs = RunFolder(ours), RunFolder(theirs)
    assert weights_hash(ours.adapter) == weights_hash(theirs.adapter)
    assert ours.scores.read_bytes() == theirs.scores.read_bytes()
    first, second = ([r | {"cost/seconds": 0} for r in f.read_metrics()] for f in (ours, theirs))
    assert first == second


def phases(shares, steps):
    return [Budget.of(steps=steps).phase(shares, {"steps": step}) for step in range(steps)]


def test_steps_are_shared_out_and_the_last_phase_always_gets_one():
    assert phases([1, 1] * 4, 200) == [phase for phase in range(8) for _ in range(25)]
    assert Counter(phases([4, 3], 350)) == {0: 200, 1: 150}
    for shares in ([1, 1] * 4, [0.01, 0.99] * 3, [100, 1, 1]):
        for steps in range(1, 40):
            assert sorted(set(phases(shares, steps))) == list(range(len(shares)))[-steps:]


def test_whichever_cap_is_nearest_sets_the_phase():
    first, second = Budget.of(steps=10, tokens=1000, seconds=None).divide([1, 3])
    assert not first.exhausted({"steps": 1, "tokens": 249})
    assert first.exhausted({"steps": 1, "tokens": 250}) and first.exhausted(
        {"steps": 2, "tokens": 0}
    )
    assert second.progress({"steps": 4, "tokens": 625}) == 0.5
    assert second.phase([1, 1], {"steps": 4, "tokens": 625}) == 1


def test_a_token_budget_is_shared_over_stages_and_phases(tmp_path):
    settings = {"budget.tokens": 9000, "stage_shares": [1, 8]}
    _, *steps = run("sft+explorer_zero", tmp_path, settings).metrics
    before = [0] + [row["cost/tokens"] for row in steps[:-1]]
    assert before[-1] < 9000 <= steps[-1]["cost/tokens"]
    for spent, row in zip(before, steps, strict=True):
        expected = "cross_entropy/solver" if spent < 1000 else "reward/proposer"
        assert (expected if spent < 5000 else "reward/solver") in row
        assert row["cost/tokens"] == row["cost/sampled_tokens"] + row["cost/demonstration_tokens"]
    assert "reward/solver" in steps[-1] and "validation/success" in steps[-1]
    demonstrated = sum(row["trained_tokens/solver"] for row in steps if row["stage"] == 1)
    assert steps[-1]["cost/demonstration_tokens"] == demonstrated


def test_a_time_budget_ends_with_the_step_that_reaches_it(tmp_path):
    steps = run("sft", tmp_path, {"budget.seconds": 0.5}).metrics
    assert steps[-2].get("cost/seconds", 0) < 0.5 <= steps[-1]["cost/seconds"]


def test_a_method_that_spends_no_tokens_does_not_run_for_ever(tmp_path):
    class Idle(harness.Method):
        async def step(self, context):
            pass

    with pytest.raises(HarnessError, match="cost no tokens"):
        harness.run(Idle, eval_tasks=1, out=tmp_path, settings={"budget.tokens": 5})


def test_one_step_completes_a_chain_and_says_what_it_left_out(tmp_path):
    result = run("sft_rl", tmp_path, steps=1)
    assert [row["stage"] for row in result.metrics[1:]] == [2]
    assert "stage 1, sft, got no step" in result.warnings[0]


@pytest.fixture(scope="module")
def chain(tmp_path_factory):
    out = tmp_path_factory.mktemp("chain")
    return run("explorer_zero+zero_rl", out, steps=4)


def test_a_chain_equals_its_stages_run_one_from_the_other(chain, tmp_path):
    first = run("explorer_zero", tmp_path / "first", steps=2)
    assert weights_hash(first.folder / "adapter") == weights_hash(chain.folder / "stages" / "1")
    for number, start in enumerate([first.folder, chain.folder / "stages" / "1"]):
        second = run("zero_rl", tmp_path / str(number), steps=2, start_from=start)
        assert weights_hash(second.folder / "adapter") == weights_hash(chain.folder / "adapter")
        assert rows(second.folder / "scores.csv") == rows(chain.folder / "scores.csv")
        assert second.base == chain.base and "cost    4 steps" in second.summary
    assert chain.metrics[3]["kl/solver"] == 0 < chain.metrics[4]["kl/solver"]
    drawn = [RunFolder(chain.folder).read_records("train", f"00000{n}")[0] for n in (1, 3)]
    assert drawn[0]["task_id"] != drawn[1]["task_id"]


def test_an_adapter_that_does_not_fit_is_refused(chain, tmp_path):
    def refused(message, start, **options):
        with pytest.raises(HarnessError, match=message):
            run("zero_rl", tmp_path / "out", steps=1, start_from=start, **options)
        assert not (tmp_path / "out").exists()

    refused("neither a trained run nor", tmp_path)
    refused("needs --set learner.rank=32", chain.folder, settings={"learner.rank": 8})
    other = shutil.copytree(NANO_FOLDER, tmp_path / "other") / "model.safetensors"
    save_file({key: 2 * value for key, value in load_file(other).items()}, other)
    refused("other weights", chain.folder / "stages" / "1", model=str(other.parent))
    partial = shutil.copytree(chain.folder / "adapter", tmp_path / "partial")
    weights = partial / "adapter_model.safetensors"
    save_file({k: v.clone() for k, v in load_file(weights).items() if "q_proj" in k}, weights)
    refused("all of this model's linear layers", partial)


class Interrupted(Exception):
    pass


@pytest.mark.slow
def test_a_chain_resumes_before_and_after_every_checkpoint(tmp_path, monkeypatch):
    method, options = "sft+explorer_guide+actguide:noise_20", {"steps": 8}
    settings = {"stage_shares": [2, 4, 2]}
    whole = run(method, tmp_path / "whole", settings, **options)
    checkpoint, lost = TrainingLoop._checkpoint, set()

    def interrupt(loop):
        """Each step is lost once, and the second time stops the run once it is saved."""
        if loop._saved.step in lost:
            checkpoint(loop)
        lost.add(loop._saved.step)
        raise Interrupted

    monkeypatch.setattr(TrainingLoop, "_checkpoint", interrupt)
    for _ in range(16):
        with pytest.raises(Interrupted):
            run(method, tmp_path / "resumed", settings, **options)
    assert_same_run(run(method, tmp_path / "resumed", settings, **options).folder, whole.folder)
    assert [row["stage"] for row in whole.metrics[1:]] == [1, 1, 2, 2, 2, 2, 3, 3]


@pytest.mark.slow
@pytest.mark.parametrize("env", ["alfworld_lite", "alfworld"])
@pytest.mark.parametrize("method", [*EVERY_METHOD, "explorer_zero+zero_rl", "sft+actguide"])
def test_every_method_runs_from_the_command_line_and_survives_kills(request, method, env, tmp_path):
    settings = small(method) | {"steps": 8}
    if env == "alfworld":
        request.getfixturevalue("official")
        settings["eval.split"] = "valid_seen"
    if "sft" in method:  # so that a step lasts long enough to be killed in
        settings["sft.demonstrations_per_step"] = 16
    whole, killed = (
        harness.run(method, env=env, out=tmp_path / "whole", settings=settings),
        tmp_path / "killed",
    )
    command = [HARNESS, "run", "--method", method, "--env", env, "--out", killed]
    command += [f"--set={key}={json.dumps(value)}" for key, value in settings.items()]
    for step in (1, 5):
        with subprocess.Popen(command) as process:
            while process.poll() is None and not list(killed.glob(f"checkpoints/step-*[{step}-8]")):
                time.sleep(0.005)
            process.kill()
        assert not (killed / "adapter").exists()
    subprocess.run(command, check=True)
    assert_same_run(killed, whole.folder)
    assert {row["method"] for row in rows(killed / "scores.csv")} == {method}
