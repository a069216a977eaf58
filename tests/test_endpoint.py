"""Against a local server that follows the chat completions API, and whose model knows the way."""

import gzip
import json
import re
import threading
import time
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import harness
from harness import HarnessError
from harness.core.faults import recording
from harness.envs.alfworld.goals import Goal
from harness.envs.alfworld.player import Player
from harness.evaluation.protocol import subset
from harness.remote import client
from tests import helpers
from tests.helpers import assert_refused, rows, succeeded

KEY = "sk-test-0123456789abcdef"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with server.lock:
            server.requests.append((time.time(), self.path, self.headers["Authorization"], request))
            fault = server.faults.get(len(server.requests))
            server.in_flight += 1
            server.most_in_flight = max(server.most_in_flight, server.in_flight)
        time.sleep(server.delay)
        status, headers, body = fault or (200, {}, server.complete(request))
        with server.lock:
            server.in_flight -= 1
        if status:
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    def log_message(self, *arguments):
        pass


class Server(ThreadingHTTPServer):
    """Wins the first three tasks of `subset`, and only looks around in any other."""

    request_queue_size = 64

    def __init__(self, env):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.lock, self.requests, self.faults = threading.Lock(), [], {}
        self.in_flight = self.most_in_flight = self.delay = 0
        self.ways = {}
        for task in (t for split in ("train", "test") for t in subset(env.tasks(split), 3)):
            player = Player(env.game(task), env._priors, None)
            self.ways[env.game(task).opening] = player.demonstrate(Goal.of_task(task.id))

    def complete(self, request):
        messages = request["messages"]
        done = sum("fumble" not in str(message) for message in messages[2::2])
        action = self.ways.get(messages[1]["content"], ["look"] * 50)[done]
        message = {"role": "assistant", "content": f"Next.\nAction: {action}", "reasoning": "Hm."}
        if "tools" in request:
            for before, after in zip(messages[2::2], messages[3::2], strict=True):
                ids = [call["id"] for call in before.get("tool_calls", [])]
                assert ids == ([after["tool_call_id"]] if after["role"] == "tool" else [])
            arguments = "{fumble" if len(messages) == 4 else json.dumps({"command": action})
            call = {"id": f"call_{done}", "function": {"name": "act", "arguments": arguments}}
            message |= {"content": None, "tool_calls": [call | {"type": "function"}]}
        return completion(message)


def completion(message, finish_reason="stop", total=100):
    choice = {"index": 0, "message": message, "finish_reason": finish_reason}
    return {"choices": [choice], "usage": {"completion_tokens": 5, "total_tokens": total}}


@pytest.fixture
def server(lite, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setattr(client, "FIRST_WAIT", 0.01)
    with Server(lite) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def evaluate(server, out, tasks=1, **settings):
    options = {"model": "expert", "endpoint": server.url, "eval_tasks": tasks, "out": out}
    return harness.evaluate(**options, settings={"eval.samples": 1} | settings)


def stored(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return b"".join(gzip.open(p).read() if p.suffix == ".gz" else p.read_bytes() for p in files)


def test_the_command_scores_an_endpoint_within_its_concurrency(server, tmp_path):
    server.delay = 0.005
    arguments = [
        "--endpoint",
        server.url,
        "--model",
        "expert",
        "--eval-tasks",
        4,
        "--out",
        tmp_path,
    ]
    result = helpers.harness("eval", *arguments, "--set", "agent.concurrency=3")
    assert "75.0 ± 0.0" in succeeded(result)
    assert server.most_in_flight == 3
    scores = rows(tmp_path / "scores.csv")
    assert len(scores) == 16 and sum(int(r["turns"]) for r in scores) == len(server.requests)
    assert all(int(r["sampled_tokens"]) == 5 * int(r["turns"]) for r in scores)
    _, paths, keys, requests = zip(*server.requests, strict=True)
    assert (set(paths), set(keys)) == ({"/v1/chat/completions"}, {f"Bearer {KEY}"})
    assert {(r["model"], r["max_tokens"], r["temperature"]) for r in requests} == {
        ("expert", 1024, 0.4)
    }
    assert len({r["seed"] for r in requests}) == len(requests)
    assert KEY.encode() not in stored(tmp_path) and not (tmp_path / "replies.sqlite").exists()
    assert_refused(helpers.harness("eval", tmp_path), "Name it with --endpoint")


def test_tool_calls_and_a_malformed_one(server, tmp_path):
    result = evaluate(server, tmp_path, agent={"format": "tools"}, endpoint={"omit": ["seed"]})
    assert result.success.mean == 100 and "seed" not in server.requests[0][3]
    last = server.requests[-1][3]["messages"]
    assert [message["role"] for message in last[3:8:2]] == ["tool", "user", "tool"]
    assert "could not be read" in last[5]["content"]


def test_thinking_and_sampling_reach_the_server(server, tmp_path):
    evaluate(server, tmp_path, agent={"thinking": True}, eval={"top_p": 0.9, "top_k": 20})
    request = server.requests[0][3]
    assert request["chat_template_kwargs"] == {"enable_thinking": True}
    assert (request["max_tokens"], request["top_p"], request["top_k"]) == (4096, 0.9, 20)


def test_a_server_that_has_no_switch_for_thinking(server, tmp_path):
    refusal = (400, {}, {"error": {"message": "Unknown parameter: 'chat_template_kwargs'."}})
    server.faults = {1: refusal}
    assert evaluate(server, tmp_path / "off").success.mean == 100
    assert ["chat_template_kwargs" in r[3] for r in server.requests[:3]] == [True, False, False]
    server.faults = {len(server.requests) + 1: refusal}
    with pytest.raises(HarnessError, match=r"endpoint\.omit"):
        evaluate(server, tmp_path / "on", agent={"thinking": True})


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_holds_back_every_episode(server, tmp_path, as_date):
    until = int(time.time()) + 3
    server.faults[3] = (
        429,
        {"Retry-After": formatdate(until, usegmt=True) if as_date else "1"},
        {},
    )
    server.delay = 0.02
    assert evaluate(server, tmp_path, 3).success.mean == 100
    times = [request[0] for request in server.requests]
    assert min(times[6:]) >= (until if as_date else times[2] + 1)


def test_faults_are_retried_and_never_scored(server, tmp_path):
    clean = evaluate(server, tmp_path / "clean", 2)
    faults = [(500, {}, {}), (None, {}, {}), (200, {}, {"error": "upstream"}), (503, {}, KEY)]
    faults.append((200, {}, completion({"content": "Action: lo"}, "abort")))
    server.faults = dict(enumerate(faults, start=len(server.requests) + 2))
    with recording(tmp_path / "faults"):
        faulty = evaluate(server, tmp_path / "faulty", 2)
    assert rows(faulty.folder / "scores.csv") == rows(clean.folder / "scores.csv")
    counted = (tmp_path / "faults").read_text()
    assert len(counted.splitlines()) == len(faults) and KEY not in counted


def test_an_outage_gives_no_score_and_a_repeat_pays_only_for_the_rest(server, tmp_path):
    server.faults = {number: (502, {}, "down") for number in (4, 5, 6)}
    with pytest.raises(HarnessError, match=r"after 3 tries, HTTP 502"):
        evaluate(server, tmp_path, endpoint={"retries": 2})
    assert not (tmp_path / "scores.csv").exists() and KEY.encode() not in stored(tmp_path)
    assert evaluate(server, tmp_path).success.mean == 100
    assert len(server.requests) == int(rows(tmp_path / "scores.csv")[0]["turns"]) + 3


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ((401, {}, {"error": f"Wrong key {KEY}"}), r"OPENAI_API_KEY.*Wrong key \[key\]"),
        ((404, {}, {"error": "No such model"}), "No such model"),
        ((400, {}, {"error": "Unknown name 'seed'"}), "endpoint.omit"),
        ((307, {"Location": "/elsewhere"}, {}), "HTTP 307"),
        ((429, {"Retry-After": "86400"}, {}), "a wait of 86400 s"),
    ],
)
def test_what_a_retry_cannot_mend_stops_at_once(server, tmp_path, fault, message):
    server.faults[1] = fault
    with pytest.raises(HarnessError, match=message):
        evaluate(server, tmp_path / "out")
    assert len(server.requests) == 1 and not (tmp_path / "out").exists()


def test_a_server_that_is_not_there_is_named_without_long_retries(server, tmp_path):
    server.shutdown()
    server.server_close()
    with pytest.raises(HarnessError, match="failed: Cannot connect"):
        evaluate(server, tmp_path)


@pytest.mark.parametrize(
    ("fault", "stop"),
    [
        ((400, {}, {"error": {"code": "context_length_exceeded"}}), "context_limit"),
        ((200, {}, completion({"content": "look"}, total=50_000)), "context_limit"),
        ((200, {}, completion({"content": "look"}, "length")), "token_limit"),
    ],
)
def test_the_models_own_limits_end_its_episode(server, tmp_path, fault, stop):
    server.faults[2] = fault
    result = evaluate(server, tmp_path, agent={"cut_off": "episode"})
    assert "1 of 1 episodes failed by reaching" in result.summary
    assert [row["stop"] for row in rows(tmp_path / "scores.csv")] == [stop]


@pytest.mark.parametrize(
    "options",
    [
        {"endpoint": f"http://me:{KEY}@127.0.0.1:9/v1"},
        {"endpoint": f"http://127.0.0.1:9/v1?key={KEY}"},
        {"endpoint": "http://127.0.0.1:9/v1", "settings": {"endpoint.key_variable": KEY}},
    ],
)
def test_a_key_in_the_wrong_place_is_refused_unrepeated(options):
    with pytest.raises(HarnessError) as refusal:
        harness.evaluate(model="expert", **options)
    assert KEY not in str(refusal.value)


@pytest.mark.parametrize("form", ["text", "tools"])
def test_an_endpoints_wins_become_demonstrations_with_their_reasoning(server, tmp_path, form):
    settings = {"agent.format": form}
    options = {"model": "expert", "endpoint": server.url, "settings": settings}
    collection = harness.collect(out=tmp_path / "data", tasks=4, attempts=2, **options)
    assert (collection.won, collection.tasks) == (3, 4)
    assert sum(len(request[3]["messages"]) == 2 for request in server.requests) == 3 + 2
    text = collection.demonstrations.read_text()
    assert "Hm." in text and "fumble" not in text
    settings = {"data.demonstrations": collection.demonstrations, "sft.demonstrations_per_step": 3}
    result = harness.run("sft", steps=1, eval_tasks=1, out=tmp_path / "run", settings=settings)
    assert result.metrics[-1]["demonstrations_cut_short"] == 0


def test_a_repeat_sends_nothing_and_says_that_its_scores_are_stored(
    server, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    evaluate(server, None)
    asked = len(server.requests)
    assert "stored" not in capsys.readouterr().err
    evaluate(server, None)
    assert re.search(r"stored scores, from \d{4}-.* UTC.*new --out", capsys.readouterr().err)
    assert len(server.requests) == asked
    evaluate(server, None, **{"learner.kl": 0.5})  # another run, beside one with the same scores
    assert len(server.requests) == 2 * asked


@pytest.mark.parametrize("content", ["", None, " \n"])
def test_only_empty_replies_are_the_servers_fault(server, tmp_path, content):
    server.complete = lambda request: completion({"role": "assistant", "content": content})
    with pytest.raises(HarnessError, match="only empty replies in 2 of 2 episodes"):
        evaluate(server, tmp_path / "run", tasks=2)
    del server.complete
    assert evaluate(server, tmp_path / "run", tasks=2).success.mean == 100
