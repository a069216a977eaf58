import pytest

from harness import HarnessError
from harness.experiment.config import resolve
from harness.experiment.layers import parse_assignments


def test_flags_beat_the_file_which_beats_the_profile(tmp_path):
    file = tmp_path / "run.toml"
    file.write_bytes(
        b'\xef\xbb\xbfmethod = "zero_rl"\r\nseed = 3\r\nsteps = 7\r\n'
        b"[zero_rl]\r\ngroup_size = 5\r\n[explorer_zero]\r\nloops = 2\r\n"
    )
    config = resolve(parse_assignments(["steps=9", "alfworld_lite.train_games = 12"]), file)
    assert (config.model, config.seed, config.steps, config.eval.split) == ("nano", 3, 9, "test")
    assert config.method_settings["group_size"] == 5
    assert len(config.environment().tasks("train")) == 12


@pytest.mark.parametrize("model", ["nano", "any/other"])
@pytest.mark.parametrize(
    ("env", "split"), [("alfworld", "valid_unseen"), ("alfworld_lite", "test")]
)
@pytest.mark.parametrize("method", ["base", "zero_rl", "explorer_zero"])
def test_the_shipped_profile_resolves(method, env, split, model):
    config = resolve({"method": method, "env": env, "model": model})
    assert (config.eval.split, config.eval.samples, config.steps > 0) == (
        split,
        4,
        method != "base",
    )


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("method=zero-rl", "Did you mean 'zero_rl'"),
        ("env=alfworld-lite", "Did you mean 'alfworld_lite'"),
        ("profile=cluster", "Choose from: cpu"),
        ("sede=1", "Did you mean 'seed'"),
        ("learner.learning_rat=1", "Did you mean 'learner.learning_rate'"),
        ("zero_rl.groupsize=4", "Did you mean 'zero_rl.group_size'"),
        ("zero_rl.group_size=1", "zero_rl.group_size is 1"),
        ("learner.kl=nan", "learner.kl is nan"),
        ("learner=3", "learner is 3"),
        ("method=3", "method"),
        ("method_settings.group_size=4", "Unknown setting"),
        ("explorer_zero.loops=2", "not part of this run"),
        ("eval.split=valid_seen", "Unknown split"),
        ("steps=0", "at least 1"),
        ("steps", "KEY=VALUE"),
    ],
)
def test_a_bad_setting_is_named(assignment, message):
    with pytest.raises(HarnessError, match=message):
        resolve(parse_assignments(["method=zero_rl", assignment]))
