import json
import shutil
from pathlib import Path

import pytest

import harness as api
from harness import HarnessError
from harness.core.run_folder import RunFolder
from harness.core.stored_run import StoredRun
from harness.reporting.paths import portable
from harness.reporting.published import published
from tests.helpers import assert_refused, harness, succeeded
from tests.stored import grid, run_folder

ROOT = Path(__file__).parents[1]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def runs(tmp_path):
    for seed in (0, 1):
        data = {"actions": str(tmp_path / "my actions.jsonl")}
        run_folder(tmp_path / f"runs/a{seed}", "zero_rl", 0.7, seed, data=data)
    run_folder(tmp_path / "runs/b", "sft", 0.4)
    run_folder(tmp_path / "runs/c", "sft", 0.4, env="alfworld_lite")
    return tmp_path / "runs"


def test_tables_with_cost_and_provenance(runs, tmp_path):
    succeeded(harness("leaderboard", runs, cwd=tmp_path))
    board = tmp_path / "leaderboards"
    page = (board / "README.md").read_text()
    official, cited, lite = page.split("\n## ")[1:]
    rows = [line.strip("| ").split(" | ") for line in official.splitlines() if line.startswith("|")]
    assert [row[0] for row in rows[2:]] == ["zero_rl", "sft", "base"]
    assert rows[2][1].startswith(f"{50 * (grid(0.7).mean() + grid(0.7, draw=1).mean()):.1f} ± ")
    assert rows[2][3:8] == ["0, 1", "7", "1,500", "30", "0123456789ab"]
    for *_, code, configuration in rows[2:4]:
        assert code == "0123456789ab" and (board / configuration.partition("(")[2][:-1]).is_file()
    assert "harness run --method zero_rl --seed 0" in official
    assert cited.startswith("Published") and "arXiv" in cited and "arXiv" not in official + lite
    assert not any(str(tmp_path).encode() in content for content in contents(board).values())

    stored = contents(board)
    assert api.leaderboard(runs, out=board) and contents(board) == stored
    assert api.compare(board, runs).difference == 0
    shutil.rmtree(runs)
    (board / "README.md").unlink()
    assert api.leaderboard(out=board).read_text() == page


def test_nothing_is_lost_unless_asked(runs, tmp_path):
    board = api.leaderboard(runs, out=tmp_path / "board").parent
    stored, rerun = contents(board), run_folder(tmp_path / "rerun", "sft", 0.9)
    new = run_folder(tmp_path / "new", "actguide", 0.5)
    assert_refused(harness("leaderboard", new, rerun, "--out", board), "--replace")
    with pytest.raises(HarnessError, match="provenance"):
        api.leaderboard(new / "scores.csv", out=board)
    assert contents(board) == stored

    only = run_folder(tmp_path / "only", "zero_rl", 0.2, seed=5)
    api.leaderboard(rerun, only, out=board, replace=True)
    assert len(list(board.glob("runs/*/*"))) == 3
    for run, method in [(rerun, "sft"), (only, "zero_rl")]:
        assert api.compare(board, run, methods=[method], envs=["alfworld"]).difference == 0

    (tmp_path / "README.md").write_text("Mine")
    with pytest.raises(HarnessError, match="not a leaderboard's"):
        api.leaderboard(runs, out=tmp_path)


def test_real_runs_beside_its_copies_are_never_taken_for_them(tmp_path):
    for seed in (0, 1):
        run = run_folder(tmp_path / f"runs/study/zero_rl-{seed}", "zero_rl", 0.5, seed)
        (run / "adapter.bin").write_text("weights")
    real = contents(tmp_path)
    for source in ("runs/study", "runs"):
        succeeded(harness("leaderboard", source, "--out", ".", "--replace", cwd=tmp_path))
        assert real.items() <= contents(tmp_path).items()
        assert len(list(tmp_path.glob("runs/alfworld/*"))) == 2


def test_replacing_leaves_other_protocols_and_files_that_it_did_not_write(runs, tmp_path):
    board = api.leaderboard(runs, out=tmp_path / "board").parent
    copies = contents(board / "runs")
    smoke = run_folder(tmp_path / "smoke", "zero_rl", 0.1, protocol="turns=3", steps=1)
    api.leaderboard(smoke, out=board, replace=True)
    assert copies.items() < contents(board / "runs").items()

    (next(board.glob("runs/alfworld/sft-*")) / "notes.txt").write_text("Mine")
    stored = contents(board)
    with pytest.raises(HarnessError, match=r"did not write .*notes\.txt"):
        api.leaderboard(run_folder(tmp_path / "new", "sft", 0.9, 4), out=board, replace=True)
    assert contents(board) == stored


@pytest.mark.parametrize(
    ("private", "public"),
    [
        ("/home/a b/c++/model", "model"),
        ("~/x/m.py:A+sft+/y/n.py:B", "m.py:A+sft+n.py:B"),
        ("Qwen/Qwen3-4B", "Qwen/Qwen3-4B"),
        ("http://localhost:8000/v1", "http://localhost:8000/v1"),
        (
            """harness run --model /a/b/ --set 'data.actions="/x y/z.jsonl"'""",
            """harness run --model b/ --set 'data.actions="z.jsonl"'""",
        ),
    ],
)
def test_paths_are_not_published(private, public):
    key = "commands" if private.startswith("harness") else "model"
    assert portable({key: [private]}) == {key: [public]}


def test_cited_appworld_figures_are_the_leaderboards(alfworld_files):
    official = json.loads((alfworld_files.parent / "appworld/leaderboard.json").read_text())
    figures = {
        (row["llm"]["name"], row["method"]["name"]): row["test_normal"]["all"] for row in official
    }
    cited = [row for row in published("appworld") if "leaderboard" in row.source]
    assert cited and not published("appworld_lite")
    for row in cited:
        theirs = figures[row.model, row.what.partition(",")[0]]
        assert float(row.figure) == theirs["task_goal_completion"]


def test_a_compact_report_of_a_leaderboard_keeps_collapse_and_replaces_only_its_own(tmp_path):
    run = RunFolder(run_folder(tmp_path / "run", "zero_rl", 0.5))
    for step, won in enumerate([[1, 1, 1, 1], [0, 1, 0, 0]]):
        run.write_records("solver_groups", str(step), [{"success": won, "subtask_reward": None}])
    api.leaderboard(run.path, out=tmp_path / "board")
    out, table = tmp_path / "report", "tables/alfworld_valid_seen-collapse.csv"
    whole = (api.report(run.path, out=out).parent / table).read_text()
    (out / "notes.md").write_text("Mine")
    for _ in range(2):
        assert api.report(tmp_path / "board", out=out, compact=True) == out / "report.md"
    assert (out / table).read_text() == whole and (out / "notes.md").read_text() == "Mine"
    assert {path.suffix for path in out.rglob("*.*")} <= {".md", ".csv", ".png"}


@pytest.mark.parametrize("start", ["runs/a", "runs/a/stages/1", "runs/a/adapter"])
def test_the_commands_of_a_continued_run_follow_from_each_other(tmp_path, start):
    run = StoredRun(RunFolder(run_folder(tmp_path / "run", "zero_rl", 0.5)))
    run.origin = {"commands": ["harness run --method sft"]}
    run.manifest["command"] = f"harness run --start-from {start} --seed 0"
    assert run.commands[0] == "harness run --method sft --out runs/a"
