"""Run folders that someone else made, or that have been damaged."""

import gzip
import json
import os
import pickle
import shutil
from contextlib import suppress
from copy import deepcopy
from functools import reduce
from operator import getitem
from pathlib import Path

import pytest

import harness
from harness import HarnessError
from harness.core import run_folder
from harness.core.run_folder import RunFolder
from harness.core.stored_run import StoredRun
from harness.evaluation.collapse_check import check_collapse
from harness.evaluation.results import read_results
from harness.experiment.claim import claim
from harness.experiment.config import resolve, resolve_trained
from harness.experiment.reuse import Donors
from harness.experiment.start import find_start
from harness.reporting.report import write_report
from harness.reporting.report.sections import outline
from harness.reporting.viewer.episodes import Episodes, Place, Search
from harness.training.settings import LearnerSettings
from tests.stored import grid, score_file

BASELINES = Path(__file__).parents[1] / "regression/baselines"
ABSENT = object()
ODD = [ABSENT, None, "x\ud800", -1, float("nan"), 10**400, [[]], {"a": {}}]
SUBTASK = {"description": "take it", "checkpoint": ["egg (held)"]}
RECORDS = {
    "train": {"task_id": "t", "opening": "A room.", "turns": [["look", "Ok."]], "stop": "declared"}
    | {"adapter": "proposer", "reward": 1.0, "goal": None, "plan": ["look"]},
    "proposals": SUBTASK
    | {"scene": "t", "subtasks": [SUBTASK], "rejection": None, "solver_success": 0.5},
    "solver_groups": {"success": [0, 0, 1, 0], "subtask_reward": [0, 0.5, 1, 0]},
}
ROW = {"step": 1, "stage": 1, "cost/sampled_tokens": 9, "cost/seconds": 2.5, "reward/solver": 0.5}


@pytest.fixture
def folder(tmp_path):
    folder = RunFolder(tmp_path / "runs" / "theirs")
    for adapter in (folder.adapter, folder.stage(1)):
        adapter.mkdir(parents=True)
        (adapter / "adapter_config.json").write_text('{"r": 32, "lora_alpha": 32}')
        (adapter / "adapter_model.safetensors").touch()
    manifest = {
        "format_version": 1,
        "label": "sft",
        "origin": {"label": "a", "cost": {"steps": 1}, "commands": ["b"], "recipe": {"c": 1}},
        "command": "harness run --method sft",
        "config": resolve({"method": "sft"}).model_dump(mode="json"),
        "confidential": False,
        "split_size": 120,
        "hashes": {"model": "ab" * 32},
        "versions": {"commit": "0123456789ab"},
    }
    folder.manifest.write_text(json.dumps(manifest))
    folder.metrics.write_text(json.dumps(ROW) + "\n")
    score_file(folder.scores, {"sft": grid(0.5)[:, :3]})
    score_file(folder.base_scores, {"base": grid(0.2)[:, :3]})
    for kind, record in RECORDS.items():
        folder.write_records(kind, "000001", [record])
    folder.write_records("eval", "base", [RECORDS["train"]])
    return folder


def readers(folder):
    """What each command does with the folder."""
    manifest, own = folder.read_manifest(), RunFolder(folder.path.parents[1] / "own")

    def view():
        episodes = Episodes(folder)
        page = [episodes.overview(), episodes.search(Search())]
        json.dumps([*page, episodes.episode(Place(file="train-000001"))], allow_nan=False)

    def reuse():
        shutil.rmtree(own.path, ignore_errors=True)
        donors = Donors(folder.path.parent, own, manifest)
        donors.give_base_scores()
        donors.give_stages()

    def resume():
        with claim(folder, manifest):
            pass

    def leaderboard():
        shutil.rmtree(board := own.path.with_name("board"), ignore_errors=True)
        harness.leaderboard(folder.path, out=board)

    return [
        *(view, reuse, resume, leaderboard),
        lambda: resolve_trained(folder, {}),
        lambda: harness.compare(folder.path, folder.path),
        lambda: outline(read_results([folder.path]), [folder.path], None),
        lambda: check_collapse([folder]),
        lambda: [find_start(path, LearnerSettings()) for path in (folder.path, folder.stage(1))],
    ]


def places(value, at=()):
    keys = value if isinstance(value, dict) else range(len(value[:1])) if value else ()
    for key in keys:
        yield (*at, key)
        if isinstance(value[key], dict | list):
            yield from places(value[key], (*at, key))


def spoilt(value, skipped=()):
    """With each part in turn missing, or replaced by something odd."""
    for *path, key in places(value):
        for odd in () if set(path) & set(skipped) else ODD:
            parent = reduce(getitem, path, copy := deepcopy(value))
            if odd is ABSENT:
                del parent[key]
            else:
                parent[key] = odd
            yield copy
    yield from ODD[1:]


def refusals(commands):
    """Any other exception fails the test."""
    count = len(commands)
    for command in commands:
        with suppress(HarnessError):
            command()
            count -= 1
    return count


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("file", ["manifest", "metrics", *RECORDS])
def test_any_damage_is_passed_over_or_refused_in_words(folder, file, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    commands, refused = readers(folder), 0
    assert not refusals(commands)
    whole = (RECORDS | {"manifest": folder.read_manifest(), "metrics": ROW})[file]
    for value in spoilt(whole, ["agent", "learner", "sampler", "data", "endpoint", "settings"]):
        if file in RECORDS:
            folder.write_records(file, "000001", [value])
        else:
            getattr(folder, file).write_text(json.dumps(value) + "\n")
        refused += refusals(commands)
    assert refused


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("manifest.json", b'{"format_version": 1, "lab', "manifest.json is damaged: EOF"),
        ("manifest.json", b"[" * 100_000, "manifest.json is damaged"),
        ("manifest.json", b'{"format_version": 1, "label": 3}', "label: Input should be a valid s"),
        ("metrics.jsonl", b'{"step": 1, "to\n{"step": 2}\n', "Line 1 of .* it is not JSON"),
        ("metrics.jsonl", b'{"step": 1}\n{"step": NaN}\n', "Line 2 of .* step"),
        ("metrics.jsonl", b"\xff\n", "metrics.jsonl as UTF-8"),
        ("scores.csv.gz", gzip.compress(b"method" * 99)[:12] + b"\xff" * 30, "gz is damaged"),
        ("episodes/proposals-000001.jsonl.gz", gzip.compress(b"{}")[:-9], "gz is damaged"),
    ],
    ids=range(8),
)
def test_the_message_names_the_file_and_the_cause(folder, tmp_path, file, content, message):
    (folder.path / file).write_bytes(content)
    with pytest.raises(HarnessError, match=message):
        harness.report(folder.path, out=tmp_path / "report")


def test_a_run_in_progress_has_a_torn_last_line(folder, tmp_path):
    folder.metrics.write_text(f'{json.dumps(ROW)}\n\n{{"step": 2, "rew')
    assert folder.read_metrics() == [ROW]
    folder.metrics.write_text(json.dumps(ROW))
    assert folder.read_metrics() == [ROW]


@pytest.mark.filterwarnings("error")
def test_a_logged_value_too_large_to_draw_is_left_out(folder, tmp_path):
    values = [0.5, 1.7e308, -1.7e308, float("inf"), 0.25]
    lines = (json.dumps({"step": n, "loss/solver": value}) for n, value in enumerate(values))
    folder.metrics.write_text("\n".join(lines))
    assert "Logged metrics" in write_report([folder.path], tmp_path, form="page").read_text()


def test_episodes_that_expand_past_the_limit_are_refused(folder, monkeypatch):
    monkeypatch.setattr(run_folder, "RECORD_LIMITS", run_folder.RECORD_LIMITS._replace(mib=1))
    folder.write_records("solver_groups", "000001", [RECORDS["solver_groups"]] * 30_000)
    with pytest.raises(HarnessError, match="over the limit of 1 MiB"):
        check_collapse([folder])


def amend(folder, **config):
    manifest = folder.read_manifest()
    folder.manifest.write_text(json.dumps(manifest | {"config": manifest["config"] | config}))


def test_no_code_that_a_folder_names_or_holds_is_run(folder, tmp_path):
    class Marks:
        def __reduce__(self):
            return mark.touch, ()

    mark, plugin = tmp_path / "ran", folder.path / "theirs.py"
    plugin.write_text(f"open({str(mark)!r}, 'w')")
    stage = folder.read_manifest()["config"]["stages"][0] | {"method": f"{plugin}:M"}
    amend(folder, method=f"{plugin}:M", env=f"{plugin}:E", stages=[stage])
    assert refusals(readers(folder)) == 1
    with pytest.raises(HarnessError, match="pass --env"):
        resolve_trained(folder, {})

    weights = (folder.adapter / "adapter_model.safetensors").rename(
        folder.adapter / "adapter_model.bin"
    )
    weights.write_bytes(pickle.dumps(Marks()))
    with pytest.raises(HarnessError, match="pickle is never loaded"):
        harness.run("zero_rl", start_from=folder.path, out=tmp_path / "out")
    assert not mark.exists()


def test_a_folder_cannot_pass_off_another_table_as_its_environments(folder):
    amend(folder, env="endpoint", env_settings={"url": "http://theirs.invalid/v1"})
    assert resolve_trained(folder, {"env": "alfworld_lite"}).endpoint.url is None


def test_resuming_writes_through_no_link(folder, tmp_path):
    folder.metrics.unlink()
    folder.metrics.symlink_to(tmp_path / "thesis.tex")
    with pytest.raises(HarnessError, match="is a link"), claim(folder, folder.read_manifest()):
        pass


def test_damaged_base_scores_are_not_reused(folder, tmp_path):
    folder.base_scores.write_text("method,env\n")
    own = RunFolder(tmp_path / "own")
    with pytest.raises(HarnessError, match=r"theirs.base_scores\.csv lacks"):
        Donors(folder.path.parent, own, folder.read_manifest()).give_base_scores()
    assert not own.base_scores.exists()


def test_the_committed_runs_still_open():
    runs = [StoredRun(RunFolder(path.parent)) for path in BASELINES.rglob("manifest.json")]
    assert runs and all(run.cost.steps for run in runs)
