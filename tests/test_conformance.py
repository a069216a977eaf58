import pytest

from harness import HarnessError, Observation
from harness.rollout.loop import AgentLoop
from harness.rollout.protocol import AgentSettings, Protocol
from tests.helpers import assert_refused, harness, succeeded
from tests.test_plugins import COIN

FLAWED = """
from harness.envs.alfworld.lite import AlfWorldLite
from harness.envs.alfworld.states import AlfWorldStates

class Shared(AlfWorldLite):
    async def open(self, task, *, hidden=False):
        self.session = getattr(self, "session", None) or await super().open(task)
        self.session.__init__(self.game(task), hidden)
        return self.session

class Drifting(AlfWorldLite):
    opened = 0

    async def open(self, task, *, hidden=False):
        session = await super().open(task, hidden=hidden)
        self.opened += 1
        session.opening += str(self.opened)
        return session

class Losing(AlfWorldLite):
    def _reference_actions(self, task):
        return super()._reference_actions(task)[:-1]

class Revealing(AlfWorldLite):
    async def open(self, task, *, hidden=False):
        return await super().open(task)

class Lenient(AlfWorldLite):
    states = type("Always", (AlfWorldStates,), {"satisfies": lambda *_: True})()

class Strict(AlfWorldLite):
    states = type("Never", (AlfWorldStates,), {"satisfies": lambda *_: False})()
"""


@pytest.mark.parametrize("name", ["alfworld", "alfworld_lite", "scienceworld"])
def test_every_environment_conforms(request, name):
    if name == "alfworld":
        request.getfixturevalue("official")
    assert succeeded(harness("check", name, "--tasks", 4)).count("  ok  ") == 10
    assert "is ready" in succeeded(harness("data", name))


@pytest.mark.slow
def test_all_of_scienceworlds_tasks_conform():
    succeeded(harness("check", "scienceworld", "--tasks", 30, "--set", "scienceworld.train_on=all"))


@pytest.mark.parametrize(
    ("name", "failure"),
    [
        ("Shared", "interleaved"),
        ("Drifting", "the same actions"),
        ("Losing", "reference actions"),
        ("Revealing", "a hidden scene"),
        ("Lenient", "an idle agent"),
        ("Strict", "a replay"),
    ],
)
def test_a_flaw_is_found_and_named(tmp_path, name, failure):
    (tmp_path / "flawed.py").write_text(FLAWED)
    result = harness("check", f"flawed.py:{name}", "--tasks", 2, cwd=tmp_path)
    assert result.returncode == 1 and f"FAILED  {failure}" in result.stdout


def test_what_an_environment_lacks_is_not_checked(tmp_path):
    (tmp_path / "coin.py").write_text(COIN)
    assert succeeded(harness("check", "coin.py:Coin", cwd=tmp_path)).count("  ok  ") == 6


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('split, "toss")', 'split, "toss", {"Seed": n})', "the measure 'Seed'"),
        ('split, "toss")', 'split, "toss", {"turns": n} if split == "test" else {})', "'turns'"),
        ("done=True)", "done=True, score=150)", "score is 150"),
        ("done=True)", "done=True, score=float('nan'))", "score is nan"),
        ('word.", "word")', 'word.", ["word"])', "parameter is one string"),
    ],
)
def test_what_would_fail_a_run_at_its_end_fails_the_check_and_the_start(tmp_path, old, new, cause):
    assert old in COIN
    (tmp_path / "coin.py").write_text(COIN.replace(old, new))
    result = harness("check", "coin.py:Coin", cwd=tmp_path)
    assert result.returncode == 1 and cause in result.stdout
    if "score" not in new:
        assert_refused(harness("eval", "--model=nano", "--env=coin.py:Coin", cwd=tmp_path), cause)
        assert not (tmp_path / "runs").exists()


def test_a_score_out_of_range_stops_its_own_episode(lite):
    with pytest.raises(HarnessError, match="score is 150"):
        AgentLoop(lite, Protocol(AgentSettings()))._keep_score(None, Observation("", score=150))


def test_the_doctor_says_how_to_mend_and_fetches_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("ALFWORLD_DATA", str(tmp_path / "games"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    report = succeeded(harness("doctor"))
    assert "not ready  0 of 3827 games" in report and "harness data alfworld" in report
    assert "ok         the jar" in report
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]
