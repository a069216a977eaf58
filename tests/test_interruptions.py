import json
import resource
import shutil
import signal
import subprocess
import time
from contextlib import suppress
from random import Random

import pytest
from filelock import FileLock

import harness as api
from harness import SOLVER, Brief, Call, Group, HarnessError, Method
from harness.core.faults import retrying
from harness.core.run_folder import RunFolder
from harness.experiment.training_loop import TrainingLoop
from harness.rollout.loop import AgentLoop
from tests.helpers import HARNESS, one_step
from tests.test_stages import Interrupted, small
from tests.test_sweep import outcome

QUICK = {"eval": {"tasks": 2, "samples": 2, "curve_points": 0}, "agent": {"max_turns": 6}}
SFT = [HARNESS, "run", "--method", "sft", "--steps", "8", "--eval-tasks", "2"]
SFT_SETTINGS = {"sft.demonstrations_per_step": 4, "agent.max_turns": 6}
SFT += [f"--set={key}={value}" for key, value in SFT_SETTINGS.items()]


def wait_for(process, condition):
    while process.poll() is None and not condition():
        time.sleep(0.002)


def saved_step(path):
    return max((int(p.name[5:]) for p in path.glob("checkpoints/step-*")), default=0)


def test_one_run_survives_signals_a_full_disk_and_a_torn_line(tmp_path):
    whole, broken = tmp_path / "whole", RunFolder(tmp_path / "broken")
    subprocess.run([*SFT, "--out", whole], check=True)
    command = [*SFT, "--out", broken.path]
    for number, step in [(signal.SIGTERM, 1), (signal.SIGINT, 3)]:
        default = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
        with subprocess.Popen(command, stderr=subprocess.PIPE, preexec_fn=default) as process:
            wait_for(process, lambda step=step: saved_step(broken.path) >= step)
            process.send_signal(number)
            assert b"Traceback" not in process.communicate()[1] and process.returncode == 130
        assert not list(broken.path.rglob(".partial-*")) and not broken.scores.exists()

    reached = saved_step(broken.path)
    full = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))  # noqa: E731
    result = subprocess.run(command, capture_output=True, text=True, preexec_fn=full)
    assert result.returncode == 2 and result.stderr.endswith("File too large\n")
    assert "Traceback" not in result.stderr and saved_step(broken.path) == reached

    for name in ("state.json", "solver/optimizer.safetensors"):
        copy = shutil.copytree(broken.path, tmp_path / name.replace("/", "-"))
        max(copy.glob(f"checkpoints/step-*/{name}")).write_text("[")
        with pytest.raises(HarnessError, match=name):
            api.run("sft", steps=8, eval_tasks=2, out=copy, settings=SFT_SETTINGS)

    lines = broken.metrics.read_bytes().splitlines(keepends=True)[: reached + 1]
    broken.metrics.write_bytes(b"".join(lines)[:-40])  # within a row that the checkpoint covers
    subprocess.run(command, check=True)
    assert outcome(broken.path) == outcome(whole)


@pytest.mark.parametrize("cut", [1, 30])
def test_an_evaluation_resumes_to_the_same_scores(tmp_path, monkeypatch, cut):
    def evaluate(name):
        settings = {"agent": {"concurrency": 4, "max_turns": 8}}
        return api.evaluate(model="nano", eval_tasks=3, out=tmp_path / name, settings=settings)

    whole, play, started = evaluate("whole"), AgentLoop.run, []

    async def counted(*arguments):
        started.append(arguments)
        if len(started) == 11:
            raise Interrupted
        return await play(*arguments)

    monkeypatch.setattr(AgentLoop, "run", counted)
    with pytest.raises(Interrupted):
        evaluate("resumed")
    (journal,) = (tmp_path / "resumed/episodes").iterdir()
    journal.write_bytes(journal.read_bytes()[:-cut])  # which spoils the second round of three
    before = len(started)
    assert outcome(evaluate("resumed").folder) == outcome(whole.folder)
    assert len(started) - before == 8


class Troubled(Method):
    reward = 0.0

    async def step(self, context):
        retrying("a worker", "it died")
        (episodes,) = await context.sample(SOLVER, [Brief(*context.draw_tasks(1))], 2)
        context.log({"odd": float("nan")})
        context.update(SOLVER, [Group(episodes, [self.reward] * 2)])


def test_collapse_is_told_early_and_faults_are_counted(tmp_path, capsys, monkeypatch):
    told, checkpoint = [], TrainingLoop._checkpoint

    def noting(loop):
        told.append(capsys.readouterr().err.count("every group of the solver has equal rewards"))
        checkpoint(loop)

    monkeypatch.setattr(TrainingLoop, "_checkpoint", noting)
    result = api.run(Troubled, steps=5, out=tmp_path, settings=QUICK)
    assert told == [0, 0, 1, 0, 0]
    assert "none of them scored: 5." in result.summary
    assert "NaN" not in RunFolder(tmp_path).metrics.read_text()


@pytest.mark.parametrize(
    ("method", "settings", "words"),
    [
        ("base", {"agent.max_reply_tokens": 1}, "Raise agent.max_reply_tokens"),
        ("explorer_zero", {"explorer_zero.max_turns": 2}, "no proposal is accepted"),
    ],
)
def test_a_hopeless_setting_is_named(tmp_path, capsys, method, settings, words):
    settings = QUICK | (small(method) if method != "base" else {}) | settings
    api.run(method, steps=3, out=tmp_path, settings=settings)
    (warning,) = (line for line in capsys.readouterr().err.splitlines() if words in line)
    assert "such as" in warning


def test_replies_that_cannot_be_read_are_named(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("harness.rollout.formats.PlainText.parse", lambda *_: None)
    api.evaluate(model="nano", out=tmp_path, settings=QUICK)
    assert "replies could not be read, such as '" in capsys.readouterr().err


def test_actions_that_mostly_fail_are_named_at_the_first_step(capsys, monkeypatch):
    monkeypatch.setattr("harness.rollout.formats.PlainText.parse", lambda *_: Call("act", "fly"))
    context = one_step("zero_rl", {"zero_rl": {"tasks_per_step": 1, "max_turns": 2}})
    assert context.metrics["invalid_actions/solver"] == 1
    assert "16 of 16 actions were not carried out, such as 'fly'" in capsys.readouterr().err


def test_nothing_infinite_reaches_a_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(Troubled, "reward", float("inf"))
    with pytest.raises(HarnessError, match="A reward of the solver is inf"):
        api.run(Troubled, steps=1, out=tmp_path / "a", settings=QUICK)
    wild = {"learner.learning_rate": 1e38, "sft.demonstrations_per_step": 2}
    with pytest.raises(HarnessError, match="not finite"):
        api.run("sft", steps=1, out=tmp_path / "b", settings=QUICK | wild)
    assert not list(tmp_path.glob("*/checkpoints/*"))


def test_a_killed_sweep_leaves_no_cell_running(tmp_path):
    (tmp_path / "study.toml").write_text('methods = ["zero_rl"]\nsteps = 1000')
    cell = tmp_path / "runs/study/runs/zero_rl-alfworld_lite-seed0"
    with subprocess.Popen([HARNESS, "sweep", "study.toml"], cwd=tmp_path) as sweep:
        wait_for(sweep, (cell / "episodes").exists)
        sweep.kill()
    with FileLock(cell / ".lock", timeout=60):
        assert not (cell / "scores.csv").exists()


@pytest.mark.slow
@pytest.mark.parametrize("method", ["zero_rl", "sft_rl", "actguide", "explorer_zero"])
def test_random_kills_change_no_result(method, tmp_path):
    """Thirteen for each method: in turn at any moment of its work, and while it is saving."""
    settings = small(method) | {"steps": 16, "eval.tasks": 6, "agent.concurrency": 8}
    command = [HARNESS, "run", "--method", method]
    command += [f"--set={key}={json.dumps(value)}" for key, value in settings.items()]
    whole, killed, rng = tmp_path / "whole", tmp_path / "killed", Random(method)
    subprocess.run([*command, "--out", whole], check=True)

    kills = 0
    while kills < 13:
        before, seen = saved_step(killed), fingerprint(killed)
        with subprocess.Popen([*command, "--out", killed]) as process:
            wait_for(process, lambda seen=seen: fingerprint(killed) != seen)
            time.sleep(rng.uniform(0, 1.2))
            if kills % 2:
                wait_for(process, lambda: any(killed.glob("checkpoints/.partial-*")))
                time.sleep(rng.uniform(0, 0.004))
            process.kill()
        assert saved_step(killed) >= before
        if process.returncode:
            kills += 1
            assert process.returncode == -signal.SIGKILL
        else:  # it finished first, so the rest fall on another run
            assert outcome(killed) == outcome(whole)
            shutil.rmtree(killed)
    subprocess.run([*command, "--out", killed], check=True)
    assert outcome(killed) == outcome(whole)
    assert len(list(killed.glob("checkpoints/*"))) == 1 and not list(killed.rglob(".partial-*"))


def fingerprint(run):
    """Changes once the run has loaded its model and is at work."""
    paths = [
        run / "metrics.jsonl",
        *(run / f"episodes/unfinished-{n}.jsonl" for n in ("base", "final")),
    ]
    with suppress(FileNotFoundError):
        return [path.stat().st_mtime_ns for path in paths if path.exists()]
