"""Checkpoints, questions, the backward slice and plans, on the real engine."""

import asyncio
from random import Random
from types import SimpleNamespace

import pytest

from harness import FINISH, SUB_FINISH, Brief, Call, Effect, StopReason
from harness.envs.appworld.prompts import EXECUTE
from harness.envs.appworld.solutions import MAX_ACTIONS, reference_actions, without_answer
from harness.envs.base import Script
from harness.rollout.formats import PlainText
from harness.rollout.messages import Message
from methods.explorer_zero.proposal import Rejection, read_one_shot, read_proposal
from methods.explorer_zero.rewards import proposer_reward, solver_reward
from tests.helpers import harness, rows, succeeded
from tests.test_appworld import DONE, apps, coder, login, replay  # noqa: F401
from tests.test_explorer_zero import BONUSES, METHOD

LOGIN = login("spotify", "venmo", "todoist", "gmail", "phone")
LIKE = "apis.spotify.like_song(song_id={}, access_token=spotify)".format
PAY = "apis.venmo.create_transaction(receiver_email=friend, amount={}, access_token=venmo)".format
FRIEND = "friend = apis.phone.search_contacts(access_token=phone)[0]['email']"
PLAYS = "song = apis.spotify.show_song(song_id=1)\nprint(song['play_count'])"
ANSWER = "apis.supervisor.complete_task(answer={})".format


@pytest.fixture
def game(coder):  # noqa: F811
    """A step is code, or `sub: ...`; a proposal's last is its description."""
    env, states = coder.env, coder.env.states
    scene = env.task("like_1")

    def propose(*steps):
        calls = [
            Call(SUB_FINISH.name, s[5:]) if s.startswith("sub: ") else Call(EXECUTE.name, s)
            for s in steps[:-1]
        ]
        script = Script(
            env.prompts.proposer_brief(scene, 30), [*calls, Call(FINISH.name, steps[-1])]
        )
        return read_proposal(asyncio.run(coder.replay(script)), states)

    def solve(proposal, *actions):
        episode = replay(
            coder, METHOD.solver_brief(SimpleNamespace(states=states), proposal), actions
        )
        return episode.success, solver_reward(episode, proposal.subtasks, states)

    return SimpleNamespace(propose=propose, solve=solve, env=env, coder=coder, scene=scene)


def test_the_solver_is_checked_when_it_declares_and_extra_changes_fail(game):
    steps = [LIKE(1), "sub: Like Amber on Spotify.", FRIEND, PAY(5), "sub: Pay on Venmo."]
    proposal = game.propose(LOGIN, *steps, "Like Amber on Spotify, and pay $5 on Venmo.")
    assert proposal.rejection is None
    other_app = "apis.todoist.create_project(name='x', access_token=todoist)"
    assert game.solve(proposal, LOGIN, FRIEND, PAY(5), other_app, LIKE(1), DONE) == (True, 1)
    assert game.solve(proposal, LOGIN, FRIEND, PAY(5), LIKE(1)) == (False, 1)
    assert game.solve(proposal, LOGIN, FRIEND, PAY(6), LIKE(1), DONE) == (False, 0.5)
    assert game.solve(proposal, LOGIN, LIKE(2), LIKE(1), DONE) == (False, 0)
    assert game.solve(proposal, LOGIN, DONE, LIKE(1)) == (False, 0)


def test_checkpoints_are_blind_to_new_ids_and_keys_to_them(game):
    def playlist(title, song):
        made = f"apis.spotify.create_playlist(title='{title}', access_token=spotify)['playlist_id']"
        add = "apis.spotify.add_song_to_playlist"
        return f"{add}(playlist_id={made}, song_id={song}, access_token=spotify)"

    def mail(subject):
        arguments = f"email_addresses=[friend], subject='{subject}', body='b'"
        return f"apis.gmail.send_email({arguments}, access_token=gmail)"

    first = [playlist("A", 1), playlist("B", 2), mail("x"), mail("y")]
    proposal = game.propose(LOGIN, FRIEND, *first, "Use Spotify and Gmail.")
    assert game.solve(proposal, LOGIN, FRIEND, *reversed(first), DONE)[0]
    swapped = [playlist("A", 2), playlist("B", 1), *first[2:]]
    assert not game.solve(proposal, LOGIN, FRIEND, *swapped, DONE)[0]


def test_checkpoints_are_blind_to_random_codes(game):
    reset = "apis.spotify.send_password_reset_code(email=me['email'])"
    proposal = game.propose(LOGIN, reset, "Have Spotify send a code to Gmail.")
    masked = {effect.subject for effect in proposal.task.checkpoint if "<random>" in str(effect)}
    assert len(masked) > 1 and "new gmail.emails" in masked
    assert game.solve(proposal, LOGIN, LOGIN, reset, DONE)[0]  # a login draws a random number


def test_a_deletion_and_an_update_are_changes(game):
    first = "alarm_id=apis.phone.show_alarms(access_token=phone)[0]['alarm_id'], access_token=phone"
    steps = [f"apis.phone.delete_alarm({first})", f"apis.phone.update_alarm({first}, label='x')"]
    facts = {effect.facts for effect in game.propose(LOGIN, *steps, "Tidy.").task.checkpoint}
    assert facts == {("deleted",), ("label=x",)}


def test_a_question_is_checked_by_its_answer(game):
    proposal = game.propose(PLAYS, ANSWER("song['play_count']"), "Amber's plays on Spotify?")
    (effect,) = proposal.task.checkpoint
    assert proposal.rejection is None and proposal.episode.stop is StopReason.DECLARED
    assert game.solve(proposal, ANSWER(f"' {effect.facts[0]}.0'")) == (True, 1)
    assert game.solve(proposal, ANSWER(10**400)) == (False, 0)
    assert game.solve(proposal, PLAYS, DONE) == (False, 0)


@pytest.mark.parametrize(
    ("steps", "reason"),
    [
        ([PLAYS, "What is on Spotify?"], Rejection.EMPTY_CHANGE),
        ([LOGIN, LIKE(1), LIKE(1).replace("like", "unlike"), "Dither."], Rejection.EMPTY_CHANGE),
        ([PLAYS, ANSWER("'zebra'"), "What is on Spotify?"], Rejection.UNOBSERVED_ANSWER),
        (
            [ANSWER("'zebra'"), "apis.supervisor.show_active_task()", "What animal?"],
            Rejection.UNOBSERVED_ANSWER,
        ),
        ([PLAYS, ANSWER("song['title']"), "What is AMBER called?"], Rejection.ANSWER_IN_QUESTION),
        ([login("spotify"), LIKE(1), "Use Spotify and Amazon."], Rejection.UNTOUCHED_OBJECT),
        ([LOGIN, "pass", "sub: Log in.", "sub: Rest.", LIKE(1), "Like."], Rejection.EMPTY_SUBTASK),
        (
            [PLAYS, "sub: Look.", PLAYS, "sub: See.", LOGIN, LIKE(1), "Like."],
            Rejection.REPEATED_CHANGE,
        ),
    ],
)
def test_the_filter(game, steps, reason):
    assert game.propose(*steps).rejection is reason


def test_a_read_only_subtask_is_met_by_the_same_call_and_earns_no_bonus(game):
    steps = [LOGIN, LIKE(1), "sub: Like it.", PLAYS, "sub: Look it up."]
    proposal = game.propose(*steps, "Like Amber on Spotify.")
    assert proposal.subtasks[1].checkpoint == (Effect("call spotify.show_song", ("song_id=1",)),)
    assert proposer_reward(proposal, 0, BONUSES).subtasks == 0.3
    assert game.solve(proposal, "apis.spotify.show_song(song_id='1')", DONE) == (False, 0.5)
    assert game.solve(proposal, "apis.spotify.show_song(song_id=2)", DONE) == (False, 0)


def test_the_slice_follows_variables_and_printed_values(game):
    proposal = game.propose(
        "print(apis.api_docs.show_app_descriptions())",
        login("spotify", "venmo", "todoist"),
        "print(apis.spotify.search_songs(query='Kestrel')[0]['song_id'])",
        "genres = apis.spotify.show_genres()",
        f"apis.spotify.show_artist(artist_id=2)\n{LIKE(11)}",
        "sub: Like Kestrel on Spotify.",
        "emails = []",
        "for user in apis.venmo.search_users(query='Edith', access_token=venmo):\n"
        "    emails.append(user['email'])",
        "apis.venmo.sing()",
        f"friend = emails[0]\n{PAY(5)}",
        "Like Kestrel on Spotify and pay Edith $5 on Venmo.",
    )
    assert proposal.contributing == {1, 2, 4, 6, 7, 9}
    assert proposal.action_types == {
        *(f"spotify.{api}" for api in ("login", "search_songs", "like_song")),
        *(f"venmo.{api}" for api in ("login", "search_users", "create_transaction")),
    }
    assert proposal.composition == {"distinct_apis": 12, "multi_app": 1, "links_across_subtasks": 2}
    assert game.solve(proposal, *proposal.solution, DONE)[0]


def test_the_slice_follows_a_call_through_a_helper(game):
    helper = f"def like(song):\n    {LIKE('song')}\nlike(chosen)"
    proposal = game.propose(login("spotify"), "chosen = 3", "other = 4", helper, "Like a song.")
    assert proposal.contributing == {0, 1, 3} and "spotify.like_song" in proposal.action_types


def test_a_one_shot_task_is_checked_by_its_calls(game):
    def written(text):
        script = Script(game.env.prompts.one_shot_brief(game.scene), [Call(FINISH.name, text)])
        return read_one_shot(asyncio.run(game.coder.replay(script)), game.env.states)

    proposal = written("Pay. Ends with: venmo.create_transaction(amount=5); spotify.like_song()")
    assert game.solve(proposal, LOGIN, FRIEND, PAY(5.0), LIKE(3), DONE)[0]
    assert not game.solve(proposal, LOGIN, FRIEND, PAY(6), LIKE(3), DONE)[0]
    for condition in ("", "a payment", "radio.play()", "venmo.pay(amount=x)"):
        assert written(f"Pay. Ends with: {condition}").rejection is Rejection.MALFORMED_CALL


@pytest.mark.parametrize(
    ("actions", "plan"),
    [
        (["f('Amber')  # Amber", ANSWER("'amber'")], ("f(...)", ANSWER("..."))),
        (["n = 7", "m = str(n)", ANSWER("m")], ("n = ...", "m = str(n)", ANSWER("..."))),
        (["v = f()[0]['genre']", ANSWER("v")], None),
        (["v = apis.a.b(query='Amber')[0]['genre']", ANSWER("v")], None),
        (["f(1)", DONE], ("f(1)", DONE)),
        (["too_deep = 1" + " + 1" * 600, DONE], (DONE,)),
    ],
)
def test_a_plan_never_includes_the_answer(actions, plan):
    assert without_answer(actions) == (plan or (actions[0], ANSWER("...")))


def test_a_solution_is_cut_at_its_api_calls():
    source = (
        "import re\ndef solution(apis, requester):\n    a = 1\n    apis.a.b()\n    apis.a.c()\n"
    )
    assert reference_actions(source) == ("import re\na = 1\napis.a.b()", "apis.a.c()")
    assert len(reference_actions(source + "    apis.a.d()\n" * 200)) <= MAX_ACTIONS
    (whole,) = reference_actions(source + "    if a:\n        return\n")
    assert whole.endswith("return\nsolution(apis, requester)")


@pytest.mark.parametrize(
    ("reply", "call"),
    [
        (
            "So:\n```python\nif a:\n    b()\n```\nThen\n```python\nc()\n```",
            Call("execute", "if a:\n    b()"),
        ),
        ("  ```\n  a = 1\n  b = '```'\n  ```", Call("execute", "a = 1\nb = '```'")),
        ("<think>\n```python\na()\n```\n</think>finish(Rest.)", Call("finish", "Rest.")),
        ('```python\nfinish("Rest.")\n```', Call("finish", "Rest.")),
        *[(reply, None) for reply in ("print(1)", "```python\na()", "```python\n\n```")],
    ],
)
def test_code_is_the_first_fenced_block(reply, call):
    form, tools = PlainText(), (EXECUTE, FINISH)
    assert form.parse(reply, tools) == call
    if call:
        written = form.write(
            call, tools, "First:\n```\nx\n```" if call.tool == "execute" else "First:"
        )
        move = Message(role="assistant", content=written).move(tools)
        assert move.call == call and move.remark.startswith("First:")


def test_pretraining_plays_every_role_in_training_scenes(game):
    scripts = [game.env.script(game.scene, Random(seed), 0) for seed in range(60)]
    roles = {(s.brief.system, bool(s.brief.plan)): s for s in scripts}
    assert len(roles) == 5 and {s.brief.task.split for s in scripts} == {"train"}
    for script in roles.values():
        episode = asyncio.run(game.coder.replay(script))
        assert len(episode.turns) == len(script.calls)
        assert all(turn.acted for turn in episode.turns if turn.call.tool == EXECUTE.name)


def test_a_plan_is_shown_a_line_an_action(game):
    task = game.env.task("birthday_1")
    plan = game.env.plan(game.env.reference_actions(task))
    opening = replay(game.coder, Brief(task, plan=plan), []).opening
    assert opening.endswith(f"['birthday']\n{ANSWER('...')}")


@pytest.mark.slow
@pytest.mark.parametrize(
    "method", ["zero_rl", "sft_rl", "actguide", "explorer_zero", "explorer_guide"]
)
def test_nano_trains_with_every_method(tmp_path, method):
    succeeded(
        harness(
            "run", "--method", method, "--env", "appworld_lite", "--steps", 2, "--out", tmp_path
        )
    )
    assert any(row["success"] == "1" for row in rows(tmp_path / "scores.csv"))
