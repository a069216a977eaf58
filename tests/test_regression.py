"""The regression run catches real faults. `tox -e regression` shows that another seed passes."""

import json
import shutil
from pathlib import Path

import pytest

from tests.helpers import harness, succeeded

ROOT = Path(__file__).parents[1]
FLIP = """
_right = advantages
def advantages(rewards):
    return [-advantage for advantage in _right(rewards)]
"""
pytestmark = pytest.mark.slow


def failing_methods(out, *settings):
    succeeded(harness("sweep", ROOT / "regression/study.toml", "--out", out, *settings))
    result = harness("compare", ROOT / "regression/baselines", out, "--json", "--out", out)
    checks = json.loads(result.stdout)["comparisons"]
    assert result.returncode == 1 and len(checks) == 4
    return {check["methods"][1] for check in checks if check["regression"]}


def test_a_learning_rate_of_0_fails(tmp_path):
    assert len(failing_methods(tmp_path, "--set", "learner.learning_rate=0")) == 4


def test_a_flipped_advantage_fails(tmp_path, monkeypatch):
    broken = shutil.copytree(ROOT / "harness", tmp_path / "source/harness")
    with (broken / "training/grpo.py").open("a") as file:
        file.write(FLIP)
    monkeypatch.setenv("PYTHONPATH", str(broken.parent))
    assert len(failing_methods(tmp_path / "out")) == 4
