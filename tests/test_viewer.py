import json
import os
import re
import shutil
import subprocess
import time
import tracemalloc
from contextlib import closing, contextmanager
from http.client import HTTPConnection

import pytest
from playwright.sync_api import expect, sync_playwright

from harness.core.run_folder import FORMAT_VERSION, RunFolder
from harness.reporting.viewer.episodes import PAGE, Episodes, Place, Search
from tests.helpers import HARNESS, assert_refused, harness, one_step

MARKUP = "<img src=x onerror=\"document.title='run'\"><b>bold</b>"
QUIET = ["gpu", "quic", "background-networking", "component-update", "sync"]


def empty_run(path):
    config = {"env": "alfworld_lite", "model": "nano", "seed": 0}
    manifest = {"format_version": FORMAT_VERSION, "label": "mine", "config": config, "hashes": {}}
    (path / "manifest.json").write_text(json.dumps(manifest))
    return RunFolder(path)


def transcript(task_id, stop="turn_limit", reply="look", **more):
    return {
        "task_id": task_id,
        "opening": "A room.",
        "turns": [(reply, "Ok.")],
        "stop": stop,
    } | more


@pytest.fixture
def folder(tmp_path):
    folder = empty_run(tmp_path)
    base = [transcript(f"test/{n}", "turn_limit" if n % 3 else "success") for n in range(60)]
    folder.write_records("eval", "base", base)
    played = [
        transcript("train/1", "declared", MARKUP, adapter="proposer"),
        transcript("train/1", "declared", adapter="proposer"),
        transcript("train/1", adapter="solver", reward=0.5, goal="cool it", plan=["open fridge"]),
    ]
    subtasks = [{"description": "take it", "checkpoint": ["egg (held)"]}]
    shared = {"scene": "train/1", "checkpoint": ["egg (cool)"], "subtasks": subtasks}
    proposals = [
        shared | {"description": MARKUP, "rejection": "untouched_object", "solver_success": None},
        shared | {"description": "cool it", "rejection": None, "solver_success": 0.25},
    ]
    folder.write_records("train", "000001", played)
    folder.write_records("proposals", "000001", proposals)
    return folder


@contextmanager
def viewer(folder, *options, **variables):
    command = [HARNESS, "view", folder.path, *options]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env=os.environ | variables
    ) as process:
        try:
            yield int(re.search(r"http://127\.0\.0\.1:(\d+)/", process.stdout.readline())[1])
        finally:
            process.terminate()


def get(port, path, **headers):
    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET", path, headers=headers)
        response = connection.getresponse()
        return response.status, response.read().decode(), response.headers


def everything(episodes, **filters):
    rows, place = [], {}
    while place is not None:
        page = episodes.search(Search(**filters, **place))
        rows, place = rows + page["rows"], page["next"]
    return rows


@pytest.fixture
def page():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    flags = [f"--disable-{name}" for name in QUIET]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=flags).new_page()


def test_in_a_browser(folder, page):
    errors = []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: errors.append(message.text))
    rows, status, shown = map(page.locator, ("#rows li", "#status", "#episode"))
    with viewer(folder, "--no-open") as port:
        page.goto(f"http://127.0.0.1:{port}/")
        expect(rows).to_have_count(PAGE)
        expect(shown).to_contain_text("stop reason: success")
        page.keyboard.press("j")
        expect(shown).to_contain_text("stop reason: turn limit")
        page.get_by_role("button", name="Next").click()
        expect(status).to_have_text("51 to 63 of 63")
        page.get_by_role("button", name="Previous").click()
        expect(status).to_have_text("1 to 50")

        page.select_option("[name=outcome]", "rejected")
        expect(rows).to_have_count(1)
        expect(shown.locator(".reply")).to_have_text(MARKUP)
        expect(shown.locator("aside")).to_contain_text("Rejected: untouched object")
        expect(shown.locator("aside code")).to_have_text(["egg (cool)", "egg (held)"])
        assert page.locator("img, b").count() == 0

        page.select_option("[name=outcome]", "failure")
        page.fill("[name=task]", "COOL")
        for text in ("guided", "reward 0.5", "open fridge", "25%"):
            expect(shown).to_contain_text(text)
        page.get_by_text("The proposer's transcript").click()
        expect(shown).to_contain_text("stop reason: declared")
        page.reload()
        expect(shown).to_contain_text("stop reason: declared")
        expect(rows).to_have_count(1)

        page.fill("[name=step]", "2")
        expect(status).to_have_text("No episode matches")
        folder.write_records("train", "000002", [transcript("train/cool", adapter="critic")])
        page.get_by_role("button", name="Refresh").click()
        expect(rows).to_contain_text(["step 2 · critic"])
    assert not errors


@pytest.mark.parametrize(
    ("filters", "count"),
    [
        ({}, 63),
        ({"source": "eval-base", "outcome": "success"}, 20),
        ({"source": "eval-final"}, 0),
        ({"step": 1, "role": "proposer"}, 2),
        ({"outcome": "turn_limit", "guided": False}, 40),
        ({"task": "test/1"}, 11),
    ],
)
def test_pages_give_each_match_once(folder, filters, count, monkeypatch):
    monkeypatch.setattr("harness.reporting.viewer.episodes.SEARCH_SECONDS", 0)
    rows = everything(Episodes(folder), limit=7, **filters)
    assert len(rows) == len({(row["file"], row["line"]) for row in rows}) == count


def test_a_real_steps_proposals_stand_beside_their_transcripts(tmp_path):
    table = {"solver_tasks": 3, "group_size": 2, "train_proposer": False, "max_turns": 15}
    context = one_step("explorer_zero", {f"explorer_zero.{k}": v for k, v in table.items()})
    folder = empty_run(tmp_path)
    folder.write_records("train", "000001", context.transcripts())
    folder.write_records("proposals", "000001", context.records["proposals"])
    episodes = Episodes(folder)
    rows = everything(episodes)
    assert {"accepted", "rejected"} <= {row["outcome"] for row in rows}
    for row in rows:
        episode = episodes.episode(Place(**row))
        (proposal,) = episode["proposals"]
        text = episode["opening"] if row["role"] == "solver" else str(episode["transcript"])
        assert proposal["description"] in text


def test_a_long_run_is_read_only_as_far_as_needed_and_not_kept(tmp_path):
    folder = empty_run(tmp_path)
    folder.write_records("train", "000001", [transcript("train/1", reply="x" * 10_000)] * 60)
    first, *later = (folder.episodes / f"train-{n:06}.jsonl.gz" for n in range(1, 202))
    for path in later:
        shutil.copy(first, path)
    episodes = Episodes(folder)
    tracemalloc.start()
    assert everything(episodes, task="absent") == []
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3e6, "the transcripts come to 120 MB"
    later[0].write_text("not gzip")
    assert len(Episodes(folder).search(Search())["rows"]) == PAGE


def test_the_server_refuses_other_hosts_and_names_bad_input(folder):
    (folder.episodes / "train-000002.jsonl.gz").write_text("not gzip")
    with viewer(folder, "--no-open") as port:
        assert "default-src 'none'" in get(port, "/")[2]["Content-Security-Policy"]
        for path in ("/", "/api/episodes", "/assets/viewer.js"):
            assert get(port, path, Host=f"localhost.example:{port}")[0] == 403
        for query, cause in [
            ("episode?file=../manifest", "no episodes named"),
            ("episode?file=eval-base&line=60", "only 60"),
            ("episodes?step=first", "step"),
            ("episodes?step=2", "damaged"),
        ]:
            status, text, _ = get(port, f"/api/{query}")
            assert status == 400 and cause in text
        assert_refused(harness("view", folder.path, "--port", port), f"port {port}")
    assert_refused(harness("view", folder.episodes), "not a run folder")


def test_it_opens_the_browser(folder, tmp_path):
    browser, opened = tmp_path / "browser", tmp_path / "opened"
    browser.write_text(f'#!/bin/sh\necho "$1" > {opened}.part && mv {opened}.part {opened}\n')
    browser.chmod(0o700)
    with viewer(folder, BROWSER=str(browser)) as port:
        deadline = time.monotonic() + 10
        while not opened.exists() and time.monotonic() < deadline:
            time.sleep(0.05)
        assert opened.read_text() == f"http://127.0.0.1:{port}/\n"
