"""Methods get the same settings whatever their names, and no setting is silently dropped."""

import json
import shlex
from itertools import pairwise

import pytest

import harness as api
from harness import HarnessError
from harness.experiment.api import flags
from harness.experiment.config import resolve
from harness.experiment.layers import parse_assignments
from harness.experiment.provenance import command_line
from harness.experiment.start import find_start
from harness.training.settings import LearnerSettings
from methods.explorer_zero import ExplorerZero
from methods.zero_rl import ZeroRL, ZeroRLSettings
from tests.helpers import assert_refused, harness, succeeded

HUB = "HuggingFaceTB/SmolLM2-135M-Instruct"


class Same(ZeroRL):
    pass


class SameExplorer(ExplorerZero):
    pass


class Pairs(ZeroRL):
    class settings_type(ZeroRLSettings):
        group_size: int = 2


def config(method, settings=None, **named):
    return resolve(flags(settings, method=method, **named))


def rollouts(stage):
    names = [stage.kind.rollout_names.get(name, name) for name in api.RolloutSettings.model_fields]
    return [stage.settings[name] for name in names]


@pytest.mark.parametrize(
    "where", [{"profile": "h100"}, {"profile": "h100", "env": "appworld"}, {}, {"model": HUB}]
)
def test_every_method_gets_the_profiles_rollouts(where):
    methods = ["zero_rl", Same, "actguide", "explorer_zero", SameExplorer, "explorer_guide"]
    stages = [config(method, **where).stages[0] for method in methods]
    assert all(rollouts(stage) == rollouts(stages[0]) for stage in stages)
    assert stages[3].settings == stages[4].settings


def test_a_methods_own_table_beats_the_shared_one_which_beats_the_profile():
    settings = {"rollout.group_size": 6, "rollout.tasks_per_step": 3, "zero_rl.group_size": 4}
    first, second = config("explorer_zero+zero_rl", settings, profile="h100").stages
    assert (rollouts(first), rollouts(second)) == ([3, 6, 30], [3, 4, 30])
    assert rollouts(config(Pairs, profile="h100").stages[0]) == [16, 2, 30]
    assert rollouts(config(Pairs, {"rollout.group_size": 6}).stages[0])[1] == 6
    with pytest.raises(HarnessError, match=r"rollout\.group_size"):
        config("zero_rl", {"rollout.groupsize": 6})


@pytest.mark.parametrize(
    ("where", "steps", "methods"),
    [
        (
            {"profile": "h100"},
            350,
            ["explorer_zero:no_subtasks+zero_rl", "explorer_guide+actguide"],
        ),
        ({"profile": "h100"}, 200, ["explorer_zero:no_subtasks", "sft_rl"]),
        ({"model": HUB}, 82, ["sft_rl", "sft + actguide:always_on"]),
    ],
)
def test_stages_are_matched_by_what_they_are(where, steps, methods):
    assert {config(method, **where).steps for method in methods} == {steps}


@pytest.mark.parametrize("word", [None, "none", "None", "null"])
def test_a_setting_can_be_unset_and_its_command_says_so(word):
    keys = ["zero_rl.max_turns", "learner.imitation_learning_rate", "stage_shares", "start_from"]
    unset = config("sft_rl", dict.fromkeys(keys, word), model=HUB)
    assert unset.stages[1].settings["max_turns"] is unset.learner.imitation_learning_rate is None
    assert unset.stage_shares is unset.start_from is None
    words = shlex.split(command_line(unset.chosen))
    again = parse_assignments([after for flag, after in pairwise(words) if flag == "--set"])
    assert resolve(flags(again, method="sft_rl", model=HUB)).model_dump() == unset.model_dump()


@pytest.mark.parametrize(("key", "cause"), [("steps", "needs budget"), ("seed", "seed is")])
def test_what_a_run_needs_cannot_be_unset(key, cause):
    with pytest.raises(HarnessError, match=cause):
        config("zero_rl", {key: None})


def test_an_option_that_takes_one_value_is_refused_twice():
    twice = ["--env", "alfworld", "--env=scienceworld"]
    assert_refused(harness("run", "--method", "zero_rl", *twice), "--env is given 2 times", "study")
    assert_refused(harness("report", "a", "--out", "b", "--out", "c"), "--out is given 2 times")
    sets = ["--set=seed=1", "--set=steps=3", "--dry-run", "--dry-run"]
    assert json.loads(succeeded(harness("run", "--method=zero_rl", *sets)))["steps"] == 3


@pytest.mark.parametrize("begun", ["pissa", "pissa_niter_4", "olora", "corda", "loftq", "gaussian"])
def test_an_adapter_that_changed_its_base_is_refused(tmp_path, begun):
    learner = LearnerSettings()
    stored = {"r": learner.rank, "lora_alpha": learner.alpha, "init_lora_weights": begun}
    (tmp_path / "adapter_config.json").write_text(json.dumps(stored))
    (tmp_path / "adapter_model.safetensors").touch()
    if begun == "gaussian":
        assert find_start(tmp_path, learner).adapter == tmp_path
    else:
        with pytest.raises(HarnessError, match="changes the base's weights"):
            find_start(tmp_path, learner)
