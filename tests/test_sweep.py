import json
import shlex
from pathlib import Path

import pytest

import harness as api
from harness import HarnessError
from harness.core.run_folder import RunFolder
from harness.core.stored_run import StoredRun
from harness.experiment.config import resolve
from harness.experiment.layers import parse_assignments
from harness.experiment.provenance import run_arguments
from harness.experiment.reuse import base_key, stage_keys
from harness.experiment.study import read_study
from tests.helpers import assert_refused, harness, succeeded

PLUGIN = '''
import os
from pathlib import Path
from harness import Method
from methods.sft import SFT

class Counted(SFT):
    """Leaves a mark for each step that is really taken."""

    async def step(self, context):
        with open("steps.txt", "a") as file:
            file.write("step ")
        await super().step(context)

class Fragile(Method):
    async def step(self, context):
        if context.step == 1 and not Path("mended").exists():
            os.kill(os.getpid(), 9)
        with open("fragile.txt", "a") as file:
            file.write(f"{context.step} ")
'''
STUDY = """
methods = ["own.py:Fragile", "own.py:Counted", "own.py:Counted+zero_rl", "base"]
jobs = 2
steps = 2
eval = { tasks = 3, samples = 2, curve_points = 1 }
agent = { max_turns = 12 }
zero_rl = { tasks_per_step = 4 }
Counted = { demonstrations_per_step = 4 }

[[when]]
match = { method = "own.py:Counted+zero_rl" }
steps = 3
stage_shares = [2, 1]

[[when]]
match = { method = "base" }
seeds = [0, 1]
"""


def outcome(path):
    run = StoredRun(RunFolder(path))
    metrics = [{k: v for k, v in row.items() if k != "cost/seconds"} for row in run.metrics]
    files = [*path.glob("*.csv"), *path.glob("episodes/*"), *path.glob("[as]*/**/*.safetensors")]
    return metrics, {file.relative_to(path): file.read_bytes() for file in files}


def test_a_sweep_survives_a_cell_shares_stages_and_resumes(tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    (tmp_path / "own.py").write_text(PLUGIN)
    (tmp_path / "study.toml").write_text(STUDY)
    first = harness("sweep", "study.toml", cwd=tmp_path)
    assert first.returncode == 1, first.stderr
    assert "4 of 5 cells" in first.stdout and "Fragile-alfworld_lite-seed0 failed" in first.stdout
    page, runs = tmp_path / "runs/study/report/index.html", tmp_path / "runs/study/runs"
    assert "without 1 of 5 cells" in page.read_text()
    assert (tmp_path / "steps.txt").read_text() == "step step "
    logs = [log.read_text() for log in tmp_path.glob("runs/study/logs/*seed0.log")]
    assert sum("Evaluating base" in log for log in logs) <= 2, "only those that began together"

    (tmp_path / "mended").touch()
    second = harness("sweep", "study.toml", cwd=tmp_path)
    assert "5 of 5 cells" in succeeded(second) and "4 of 5 cells had finished" in second.stderr
    assert (tmp_path / "fragile.txt").read_text() == "0 1 "
    assert "Fragile" in page.read_text() and "without" not in page.read_text().partition("</h1>")[0]

    # The command that a cell records makes the same run on its own, with nothing shared.
    chain = runs / "Counted+zero_rl-alfworld_lite-seed0"
    command = shlex.split(json.loads((chain / "manifest.json").read_text())["command"])
    succeeded(harness(*command[1:], "--out", "alone", cwd=tmp_path))
    assert outcome(tmp_path / "alone") == outcome(chain)

    (tmp_path / "own.py").write_text(PLUGIN + "# edited")
    edited = harness("sweep", "study.toml", "--method", "own.py:Fragile", cwd=tmp_path)
    assert edited.returncode == 1 and "its code differs, in Fragile" in edited.stdout


def test_a_run_that_is_all_anothers_first_stage_takes_no_step(tmp_path):
    settings = {"eval.curve_points": 0, "sft.demonstrations_per_step": 2, "agent.max_turns": 5}
    chain = api.run("sft+sft", steps=2, eval_tasks=1, out=tmp_path / "chain", settings=settings)
    first = api.run(
        "sft", steps=1, eval_tasks=1, out=tmp_path / "a", reuse=tmp_path, settings=settings
    )
    assert first.metrics == chain.metrics[:2]
    weights = "adapter_model.safetensors"
    assert (first.folder / "adapter" / weights).read_bytes() == (
        chain.folder / "stages/1" / weights
    ).read_bytes()
    again = StoredRun(RunFolder(api.evaluate(chain.folder, eval_tasks=2).folder))
    assert again.cost == StoredRun(RunFolder(chain.folder)).cost and len(again.commands) == 2


def test_runs_in_the_default_folder_share_their_base_evaluation(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    settings = {"eval": {"tasks": 2, "curve_points": 0}, "agent.max_turns": 5}
    base = api.evaluate(model="nano", settings=settings)
    assert "Evaluating base" in capsys.readouterr().err
    trained = api.run("sft", steps=1, settings=settings | {"sft.demonstrations_per_step": 2})
    assert "Evaluating base" not in capsys.readouterr().err and trained.base == base.success


def keys(method="sft+zero_rl", steps=10, **settings):
    config = resolve(api.experiment.api.flags(settings, method=method, steps=steps))
    manifest = {"config": config.model_dump(mode="json"), "hashes": {}}
    return [base_key(manifest), *stage_keys(manifest)]


@pytest.mark.parametrize(
    ("changes", "shared"),
    [
        ({"method": "sft_rl"}, 3),
        ({"method": "sft+actguide"}, 2),
        ({"method": "sft", "steps": 2}, 2),
        ({"zero_rl.group_size": 3}, 2),
        ({"steps": 20}, 1),
        ({"learner.kl": 0.1}, 1),
        ({"sft.demonstrations_per_step": 3}, 1),
        ({"seed": 1}, 0),
        ({"agent.max_turns": 9}, 0),
        ({"eval.temperature": 0.5}, 0),
        ({"alfworld_lite.train_games": 50}, 0),
    ],
)
def test_only_what_is_identical_is_shared(changes, shared):
    assert sum(a == b for a, b in zip(keys(), keys(**changes), strict=False)) == shared


def test_settings_survive_the_command_line():
    extra = {"stop": ["a'\"\n", "é"], "nested": {"on": True}}
    chosen = {"learner": {"kl": 1e-5}, "endpoint": {"extra": extra}, "stage_shares": [4, 3]}
    assert parse_assignments(run_arguments(chosen)[2::2]) == chosen


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('method = "sft"', r"methods = \[...\]"),
        ("steps = 3", "names no methods"),
        ('methods = ["sft", "zerorl"]', "Did you mean 'zero_rl'"),
        ('methods = ["sft", "sft"]', "twice"),
        ('methods = ["sft"]\nseeds = 3', "seeds is 3"),
        ('methods = ["sft"]\nlearner = { kl = -1 }', "sft on alfworld_lite: learner.kl"),
        ('methods = ["sft"]\n[[when]]\nmatch = { method = "stf" }', "Unknown method of this study"),
        ('methods = ["sft"]\n[[when]]\nsteps = 1', "needs a match"),
        (f'methods = ["sft"]\nseeds = {list(range(10_001))}', "limit of 10,000 cells"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_study_is_refused_before_anything_runs(tmp_path, text, message):
    (tmp_path / "study.toml").write_text(text)
    with pytest.raises(HarnessError, match=message):
        api.sweep(tmp_path / "study.toml", out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_the_regression_study_and_its_overrides():
    path = Path(__file__).parents[1] / "regression/study.toml"
    cells = read_study(path, ["explorer_zero"], {"seeds": [1, 2], "steps": 3}).cells
    assert [(cell.config.seed, cell.config.steps) for cell in cells] == [(1, 3), (2, 3)]
    assert len(succeeded(harness("sweep", path, "--dry-run")).splitlines()) == 4
    assert_refused(harness("sweep", path, "--method", "zero"), "zero_rl")


def test_a_run_that_cannot_start_takes_nothing_that_would_block_the_mended_one(tmp_path):
    small = {"eval.samples": 1, "eval.curve_points": 0, "agent.max_turns": 2}
    api.run("base", eval_tasks=1, out=tmp_path / "base", settings=small)
    (actions := tmp_path / "actions.jsonl").write_text('{"task_id": "none", "actions": ["look"]}')
    options = {"eval_tasks": 1, "out": tmp_path / "run", "reuse": tmp_path}
    with pytest.raises(HarnessError, match="not a training task"):
        api.run("sft", settings=small | {"data.actions": str(actions)}, **options)
    assert not (tmp_path / "run").exists()
