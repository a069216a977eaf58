"""Folders that commit 4217e43 wrote, without their reports, logs and the sweep's checkpoints.

harness run --config run.toml --out run
harness sweep study.toml --out sweep
harness leaderboard run sweep --out leaderboard
"""

import gzip
import json
import shutil
from pathlib import Path

import pytest

import harness as api
from harness.core.run_folder import RunFolder
from harness.reporting.viewer.episodes import Episodes
from tests.helpers import assert_refused, harness, rows, succeeded
from tests.test_viewer import everything

STORED = {"run": ["sft_rl"], "sweep": ["zero_rl", "explorer_zero"]}
STORED["leaderboard"] = [*STORED["run"], *STORED["sweep"]]
FORMAT_1 = Path(__file__).with_name("released") / "format_1"


@pytest.fixture(autouse=True)
def copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FORMAT_1, tmp_path / "copy"))


def unchanged(*names):
    files = [path for name in names for path in (FORMAT_1 / name).rglob("*") if path.is_file()]
    return files and all(content(p.relative_to(FORMAT_1)) == content(p) for p in files)


def content(path):
    """Versions of Python compress differently."""
    return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()


@pytest.mark.parametrize("source", STORED)
def test_each_is_reported_compared_and_measured(source):
    report = api.report(source, out="report", compact=True).read_text()
    assert all(f"| {method} |" in report for method in STORED[source])
    assert api.compare("leaderboard", source, methods=STORED[source]).difference == 0
    assert unchanged(source)


def test_its_run_is_viewed_and_collected_from():
    assert "4" in succeeded(harness("collapse", "run"))
    assert len(everything(Episodes(RunFolder(Path("run"))))) == 8 + 8 + 16
    assert api.collect("run", out="data", tasks=8, settings={"agent.max_turns": 30}).won
    assert unchanged("run")


def test_its_leaderboard_takes_the_same_runs_again_and_replaces_its_own():
    for replace in (False, True):
        api.leaderboard("run", "sweep", out="leaderboard", replace=replace)
        assert (
            unchanged("leaderboard/runs") and len(list(Path("leaderboard").glob("runs/*/*"))) == 3
        )


def test_its_policy_is_evaluated_and_trained_further():
    again = api.evaluate("run", split="validation", eval_tasks=4)
    old, new = (rows(folder / "scores.csv") for folder in (Path("run"), again.folder))
    assert [row["turns"] for row in old] == [row["turns"] for row in new]
    assert api.compare("run", again.folder).difference == 0
    further = api.run("zero_rl", config="run.toml", start_from="run/stages/1", steps=1)
    assert "sft+zero_rl" in further.summary


@pytest.mark.parametrize("finished", [True, False])
def test_its_run_is_kept_or_resumed_when_asked(finished):
    if not finished:
        Path("run/scores.csv").unlink()
    command = ["run", "--config=run.toml", "--out=run"]
    assert_refused(harness(*command), "its code differs", "--allow-code-change")
    assert "sft_rl" in succeeded(harness(*command, "--allow-code-change"))
    if finished:
        assert unchanged("run")
    else:
        (earlier,) = json.loads(Path("run/manifest.json").read_text())["earlier_code"]
        assert earlier["commit"].startswith("4217e43")


def test_its_sweep_is_kept_when_asked():
    assert all(
        "--allow-code-change" in r for r in api.sweep("study.toml", out="sweep").failed.values()
    )
    assert len(api.sweep("study.toml", out="sweep", allow_code_change=True).finished) == 2
    assert unchanged("sweep")
