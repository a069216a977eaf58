import json
import re
import shutil
import subprocess
import sys
import time

import pytest
import torch
from filelock import FileLock
from peft import PeftModel
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from transformers import AutoModelForCausalLM

from harness.core.run_folder import RunFolder
from harness.models.locate import weights_hash
from harness.reporting.report import write_report
from tests.helpers import HARNESS, NANO_FOLDER, assert_refused, harness, rows, succeeded

SMALL = [
    *("run", "--method", "explorer_zero", "--steps", "6", "--eval-tasks", "6"),
    *("--set", "explorer_zero.proposer_scenes=2", "--set", "explorer_zero.solver_tasks=4"),
]


def assert_peft_loads(model, adapter):
    ids = torch.tensor([[5, 6, 7, 8]])
    base = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    before = base(ids).logits
    assert not torch.equal(PeftModel.from_pretrained(base, adapter)(ids).logits, before)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished") / "run"
    return RunFolder(folder), succeeded(harness(*SMALL, "--out", folder))


def test_a_run_keeps_the_contract(finished):
    folder, output = finished
    assert re.search(r"subset of 6 of 120.*\n +before .*\n +after ", output)
    assert str(folder.report) in output
    scores = rows(folder.scores)
    assert len(scores) == len(rows(folder.base_scores)) == 6 * 4
    assert {(r["method"], r["env"], r["split"], r["seed"]) for r in scores} == {
        ("explorer_zero", "alfworld_lite", "test", "0")
    }
    assert f"after   {100 * sum(int(r['success']) for r in scores) / 24:.1f} ±" in output
    assert {"model", "prompts", "tasks"} <= folder.read_manifest()["hashes"].keys()
    assert [path.name for path in folder.checkpoints.iterdir()] == ["step-000006"]
    assert_peft_loads(NANO_FOLDER, folder.adapter)


def test_everything_sampled_is_stored_charged_and_plotted(finished):
    folder, _ = finished
    stored = [
        r for label in folder.record_labels("train") for r in folder.read_records("train", label)
    ]
    assert folder.read_metrics()[-1]["cost/episodes"] == len(stored)
    board = EventAccumulator(str(folder.tensorboard)).Reload()
    assert [event.step for event in board.Scalars("reward/solver")] == [2, 4, 6]
    assert "image/svg+xml" in folder.report.read_text()


def test_the_report_shows_model_text_as_text(finished, tmp_path):
    folder = RunFolder(shutil.copytree(finished[0].path, tmp_path / "copy"))
    proposal = folder.read_records("proposals", "000001")[0] | {"description": "<script>x</script>"}
    folder.write_records("proposals", "000001", [proposal])
    write_report([folder.path], folder.report.parent, form="page")
    page = folder.report.read_text()
    assert "&lt;script&gt;x" in page and "<script" not in page


@pytest.mark.slow
def test_a_killed_run_resumes_to_the_same_result(finished, tmp_path):
    whole, folder = finished[0], RunFolder(tmp_path / "run")
    with subprocess.Popen([HARNESS, *SMALL, "--out", folder.path]) as process:
        while process.poll() is None and not list(folder.checkpoints.glob("step-00000[345]")):
            time.sleep(0.01)
        process.kill()
    assert not folder.scores.exists()
    with folder.metrics.open("a") as log:
        log.write('{"step": 9, "torn')
    assert_refused(harness("eval", folder.path), "has not finished")
    succeeded(harness(*SMALL, "--out", folder.path))
    assert weights_hash(folder.adapter) == weights_hash(whole.adapter)
    assert folder.scores.read_bytes() == whole.scores.read_bytes()
    ours, theirs = (
        [row | {"cost/seconds": 0} for row in f.read_metrics()] for f in (folder, whole)
    )
    assert ours == theirs


def test_a_folder_is_never_taken_over(finished, tmp_path):
    folder, output = finished
    written = folder.scores.stat().st_mtime_ns
    assert succeeded(harness(*SMALL, "--out", folder.path)) == output
    assert folder.scores.stat().st_mtime_ns == written
    assert_refused(harness(*SMALL, "--seed", 1, "--out", folder.path), "seed is 0 there and 1 here")
    with FileLock(folder.path / ".lock"):
        assert_refused(harness(*SMALL, "--out", folder.path), "Another process")
    (tmp_path / "thesis.tex").touch()
    assert_refused(harness(*SMALL, "--out", tmp_path), "holds other files")


def test_eval_reproduces_a_runs_scores(finished, tmp_path):
    folder, _ = finished
    succeeded(harness("eval", folder.path, "--eval-tasks", 6, "--out", tmp_path / "again"))
    assert rows(tmp_path / "again" / "scores.csv") == rows(folder.scores)
    succeeded(harness("eval", "--model", "nano", "--eval-tasks", 6, cwd=tmp_path))
    (base,) = (tmp_path / "runs").iterdir()
    assert rows(base / "scores.csv") == rows(folder.base_scores)
    assert json.loads(harness("compare", base, folder.path, "--json").stdout)["tasks"] == 6


def test_play(lite):
    task = lite.tasks("train")[4]
    actions = ["dance", *lite.reference_actions(task)]
    output = harness("play", "--task", task.id, "--json", stdin="\r\n".join(actions))
    lines = list(map(json.loads, succeeded(output).splitlines()))
    assert [line["observation"] for line in lines[:2]] == [
        lite.game(task).opening,
        "Nothing happens.",
    ]
    assert [line["success"] for line in lines] == [False] * len(actions) + [True]
    assert_refused(harness("play", "--task", "train/nowhere"), "An id looks like")


@pytest.mark.parametrize(
    "arguments", [["--help"], ["play"], ["list"], ["run", "--method", "zero_rl", "--dry-run"]]
)
def test_quick_commands_import_nothing_heavy(arguments):
    command = [sys.executable, "-X", "importtime", HARNESS, *arguments]
    result = subprocess.run(command, input="", capture_output=True, text=True, check=True)
    assert not re.search(r"\| +(torch|transformers|numpy|matplotlib)$", result.stderr, re.MULTILINE)


@pytest.mark.slow
def test_pretraining_is_seeded_and_makes_a_model_that_runs(tmp_path):
    for name in ("first", "second"):
        succeeded(harness("pretrain", "--steps", 3, "--out", tmp_path / name))
    assert weights_hash(tmp_path / "first") == weights_hash(tmp_path / "second")
    succeeded(harness("eval", "--model", "first", "--eval-tasks", 1, cwd=tmp_path))


@pytest.mark.slow
def test_nano_is_small_and_an_imperfect_player(tmp_path):
    assert sum(path.stat().st_size for path in NANO_FOLDER.iterdir()) < 8_000_000
    succeeded(harness("eval", "--model", "nano", "--split", "validation", "--out", tmp_path))
    scores = rows(tmp_path / "scores.csv")
    assert 0.15 < sum(int(row["success"]) for row in scores) / len(scores) < 0.35


@pytest.mark.slow
def test_a_model_from_the_hub_trains_and_peft_loads_its_adapter(tmp_path):
    """Every episode gets its own reward, since this model would win none."""
    (tmp_path / "ranked.py").write_text(
        "from harness import *\n"
        "class Ranked(Method):\n"
        "    async def step(self, context):\n"
        "        (episodes,) = await context.sample(SOLVER, [Brief(*context.draw_tasks(1))], 3)\n"
        "        context.update(SOLVER, [Group(episodes, [0, 1, 2])])\n"
    )
    model = "HuggingFaceTB/SmolLM2-135M-Instruct"
    arguments = ["--model", model, "--steps", 1, "--eval-tasks", 1, "--set", "agent.max_turns=3"]
    succeeded(
        harness("run", "--method", "ranked.py:Ranked", *arguments, "--out", "run", cwd=tmp_path)
    )
    assert RunFolder(tmp_path / "run").read_metrics()[-1]["logprob_gap/solver"] < 0.05
    assert_peft_loads(model, tmp_path / "run" / "adapter")


@pytest.mark.slow
@pytest.mark.parametrize("method", ["zero_rl", "explorer_zero"])
def test_the_default_run_learns(tmp_path, method):
    succeeded(
        harness("run", "--method", method, "--set", "eval.split=validation", "--out", tmp_path)
    )
    result = harness("compare", tmp_path / "base_scores.csv", tmp_path, "--json")
    assert json.loads(result.stdout)["ci_low"] > 0
