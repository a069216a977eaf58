"""Strangers' code, from outside the repository, and the Python API."""

import asyncio
import json
import re
import signal
import threading
from pathlib import Path

import pytest

import harness
import methods.zero_rl
from harness import HarnessError
from harness.core.run_folder import RunFolder
from tests import helpers
from tests.helpers import assert_refused, rows, succeeded

PAGE = (Path(__file__).parents[1] / "docs" / "extending.md").read_text()
BRISK, COIN, NOTEBOOK = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


def test_methods_are_short():
    assert len(Path(methods.zero_rl.__file__).read_text().splitlines()) <= 50
    assert len(BRISK.splitlines()) <= 60


def test_the_documented_method_runs_from_a_file_and_a_null_result_warns(tmp_path):
    (tmp_path / "brisk.py").write_text(BRISK)
    arguments = [
        *("run", "--method", "brisk.py:Brisk", "--steps", 1, "--eval-tasks", 1, "--out", "run"),
        *("--set", "Brisk.turn_cost=0.02", "--set", "agent.max_turns=1"),
    ]
    result = helpers.harness(*arguments, cwd=tmp_path)
    assert "Brisk" in succeeded(result)
    assert "learned nothing" in result.stderr
    assert RunFolder(tmp_path / "run").read_metrics()[-1]["reward/solver"] == pytest.approx(-0.02)
    (tmp_path / "brisk.py").write_text(BRISK + "Brisk.edited = True\n")
    assert_refused(helpers.harness(*arguments, cwd=tmp_path), "code differs, in Brisk")


def test_the_documented_environment_runs_from_a_file(tmp_path):
    (tmp_path / "coin.py").write_text(COIN)
    arguments = ["run", "--env", "coin.py:Coin", "--set", "Coin.tasks=2", "--steps", 1, "--method"]
    succeeded(helpers.harness(*arguments, "zero_rl", "--out", "run", cwd=tmp_path))
    last = rows(tmp_path / "run" / "scores.csv")[-1]
    assert (last["env"], last["task_id"]) == ("Coin", "test/1")
    assert_refused(helpers.harness("eval", "run", cwd=tmp_path), "pass --env coin.py:Coin")
    for method, lack in [("explorer_zero", "world state"), ("actguide", "reference actions")]:
        assert_refused(helpers.harness(*arguments, f"zero_rl+{method}", cwd=tmp_path), lack)


def test_an_installed_package_adds_both_kinds(tmp_path, monkeypatch):
    (tmp_path / "brisk.py").write_text(BRISK)
    (tmp_path / "coin.py").write_text(COIN)
    info = tmp_path / "stranger-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: stranger\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[harness.methods]\nbrisk = brisk:Brisk\nbroken = absent:Method\n"
        "[harness.environments]\ncoin = coin:Coin\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    listed = json.loads(succeeded(helpers.harness("list", "--json")))
    assert listed["methods"]["brisk"] == "GRPO that charges for every turn."
    assert "cannot be imported" in listed["methods"]["broken"]
    assert {"brisk:hasty", "actguide:released"} <= listed["methods"].keys()
    assert "coin" in listed["environments"] and "cpu" in listed["profiles"]
    assert re.search(r"brisk.turn_cost +\[0.01]", succeeded(helpers.harness("list", "brisk")))

    arguments = ["run", "--method", "zero_rl+brisk:hasty", "--env", "coin", "--steps", 2]
    assert_refused(helpers.harness(*arguments, "--set", "coin.tasks=many"), "coin.tasks is 'many'")
    succeeded(helpers.harness(*arguments, "--set", "coin.tasks=5", "--out", tmp_path / "run"))
    scores = rows(tmp_path / "run" / "scores.csv")
    assert (len(scores), scores[0]["method"]) == (20, "zero_rl+brisk:hasty")
    assert {"code.brisk", "code.coin"} <= RunFolder(tmp_path / "run").read_manifest()[
        "hashes"
    ].keys()


def test_the_documented_notebook_runs_inside_an_event_loop(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cells = {"__name__": "__main__"}

    async def kernel():
        exec(BRISK + NOTEBOOK, cells)  # noqa: S102

    asyncio.run(kernel())
    ours, plain = cells["brisk"], cells["plain"]
    assert ours.base == plain.base and "after" in repr(ours)
    assert cells["gain"].difference == pytest.approx(ours.success.mean - plain.success.mean)
    assert len(list(Path("runs").iterdir())) == 2


def test_an_edited_method_never_returns_its_earlier_result(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    options = {"steps": 1, "eval_tasks": 1, "settings": {"agent.max_turns": 1}}
    rewards = []
    for cost in ("0.01", "0.03"):
        source, cell = BRISK.replace("self.settings.turn_cost", cost), {"__name__": "__main__"}
        Path("brisk.py").write_text(source)
        exec(source, cell)  # noqa: S102
        for method in ("brisk.py:Brisk", cell["Brisk"]):
            rewards.append(harness.run(method, **options).metrics[-1]["reward/solver"])
    assert rewards == pytest.approx([-0.01, -0.01, -0.03, -0.03])


def test_interrupting_a_notebook_stops_the_run(tmp_path):
    class Endless(harness.Method):
        async def step(self, context):
            if context.step == 1:
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            context.imitate(harness.SOLVER, await context.draw_demonstrations(1))

    async def kernel():
        with pytest.raises(KeyboardInterrupt):
            harness.run(Endless, steps=500, eval_tasks=1, out=tmp_path)

    loop = asyncio.new_event_loop()
    loop.run_until_complete(kernel())
    loop.close()
    assert len(RunFolder(tmp_path).read_metrics()) < 100


def test_samples_drawn_at_once_are_independent_and_a_class_must_be_complete(tmp_path):
    class Twice(harness.Method):
        async def step(self, context):
            briefs = [harness.Brief(*context.draw_tasks(1))]
            both = await asyncio.gather(*(context.sample("solver", briefs, 4) for _ in range(2)))
            context.log({"same": helpers.tokens_of(both[0][0]) == helpers.tokens_of(both[1][0])})

    assert harness.run(Twice, steps=1, eval_tasks=1, out=tmp_path).metrics[-1]["same"] == 0
    with pytest.raises(HarnessError, match="must define step"):
        harness.run(type("Empty", (harness.Method,), {}))
