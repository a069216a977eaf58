"""After a change to what decides a result, the same command never shows the old one as new."""

import json
import shutil
from pathlib import Path

import pytest
from safetensors.torch import load_file, save_file

import harness as api
from harness import HarnessError
from harness.core.imports import source_files
from harness.core.plugins import code_hash, load_plugin
from harness.evaluation.results import read_results
from tests.helpers import NANO_FOLDER, assert_refused, harness, succeeded

ROOT = Path(__file__).parents[1]
SMALL = {"eval.samples": 1, "eval.curve_points": 0, "agent.max_turns": 2, "rollout.group_size": 2}
FLAGS = ["--steps=2", "--eval-tasks=1", *(f"--set={key}={value}" for key, value in SMALL.items())]
PLUGIN = """
import helper
from harness import Method

class Own(Method):
    bonus = helper.BONUS

    async def step(self, context):
        from parts.late import STOP
        assert context.step != STOP
"""


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def write_plugin(folder, bonus=1):
    (folder / "parts").mkdir(parents=True)
    files = {
        "own.py": PLUGIN,
        "helper.py": f"import json, numpy\nBONUS = {bonus}\n",
        "parts/__init__.py": "",
        "parts/late.py": "from .deep import STOP\n",
        "parts/deep.py": "STOP = 1\n",
    }
    for name, text in files.items():
        (folder / name).write_text(text)
    return {folder / name for name in files}


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(NANO_FOLDER, tmp_path / "model")


def test_a_plugin_imports_the_files_beside_it_as_they_are_now(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)  # so that the path is put back
    assert write_plugin(tmp_path / "a") == set(source_files(tmp_path / "a/own.py"))
    write_plugin(tmp_path / "b", bonus=7)

    def loaded(folder):
        kind = load_plugin("method", name := f"{tmp_path / folder}/own.py:Own", api.Method)
        return kind.bonus, code_hash(name, kind)

    first = loaded("a")
    edit(tmp_path / "a/helper.py", "= 1", "= 2")
    found = dict([first, loaded("a"), loaded("b")])
    assert list(found) == [1, 2, 7] and len(set(found.values())) == 3


def test_resuming_across_a_change_of_code_takes_a_flag_and_is_recorded(tmp_path):
    write_plugin(tmp_path)
    command = ["run", "--method=own.py:Own", *FLAGS]
    assert harness(*command, cwd=tmp_path).returncode == 1
    (run,) = (tmp_path / "runs").iterdir()
    begun = json.loads((run / "manifest.json").read_text())
    edit(tmp_path / "parts/deep.py", "= 1", "= 10")
    refused = harness(*command, "--out", run, cwd=tmp_path)
    assert_refused(refused, "code differs, in Own", "--allow-code-change")

    assert "across a change of code" in succeeded(
        harness(*command, "--allow-code-change", cwd=tmp_path)
    )
    ended = json.loads((run / "manifest.json").read_text())
    (earlier,) = ended["earlier_code"]
    assert earlier["Own"] == begun["hashes"]["code.Own"] != ended["hashes"]["code.Own"]
    assert "stored scores" in harness(*command, cwd=tmp_path).stderr
    assert list((tmp_path / "runs").iterdir()) == [run]


def test_an_edit_to_the_harness_or_a_built_in_method_starts_a_new_run(tmp_path, monkeypatch):
    for package in ("harness", "methods"):
        shutil.copytree(ROOT / package, tmp_path / "source" / package)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "source"))
    counts = []
    for edited in (
        ["methods/sft.py"],
        ["methods/sft.py", "harness/reporting/table.py"],
        ["methods/zero_rl.py"],
        ["harness/training/grpo.py"],
    ):
        for name in edited:
            with (tmp_path / "source" / name).open("a") as file:
                file.write("EDITED = True\n")
        succeeded(harness("run", "--method=actguide", *FLAGS, cwd=tmp_path))
        counts.append(len(list(tmp_path.glob("runs/*"))))
    assert counts == [1, 1, 2, 3]


def test_an_edited_model_configuration_shares_no_scores(model):
    def run(**options):
        return api.run("zero_rl", model="model", steps=1, eval_tasks=2, settings=SMALL, **options)

    first = run()
    config = json.loads((model / "config.json").read_text())
    (model / "config.json").write_text(json.dumps(config | {"rms_norm_eps": 10.0}))
    second = run()
    bases = [(r.folder / "episodes/eval-base.jsonl.gz").read_bytes() for r in (first, second)]
    assert first.folder != second.folder and bases[0] != bases[1]
    assert len(read_results([Path("runs")]).boards) == 2
    with pytest.raises(HarnessError, match=r"hashes\.model_files"):
        run(out=first.folder)


def test_a_sweep_sees_new_weights_under_the_same_path(model):
    study = Path("study.toml")
    study.write_text('methods = ["base"]\nmodel = "model"\neval = { tasks = 1, samples = 1 }\n')
    (cell,) = api.sweep(study).finished
    scores, weights = (cell / "scores.csv").read_bytes(), model / "model.safetensors"
    save_file({name: 2 * weight for name, weight in load_file(weights).items()}, weights)
    (reason,) = api.sweep(study).failed.values()
    assert "hashes.model is" in reason and (cell / "scores.csv").read_bytes() == scores
