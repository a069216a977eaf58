"""Against a local server that breaks off, or spoils, its first replies."""

import hashlib
import io
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from zipfile import ZIP_DEFLATED, ZipFile

import pytest

from harness import HarnessError
from harness.core import downloads, wheels
from harness.core.faults import recording
from harness.core.files import once, scratch
from harness.envs.alfworld import official
from harness.envs.alfworld.official import OfficialAlfWorld, OfficialSettings
from harness.models.locate import model_folder

COMMIT = "0" * 40


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = self.path.partition("?")[0]
        body = self.server.files.get(path, b"")
        faults = self.server.faults.get(path) if self.command == "GET" else None
        fault = faults.pop(0) if faults else None
        self.send_response(503 if fault == "busy" else 200 if body else 404)
        self.send_header("Content-Length", len(body))
        self.send_header("ETag", hashlib.sha1(body).hexdigest())
        self.send_header("X-Repo-Commit", COMMIT)
        self.end_headers()
        half = len(body) // 2
        spoilt = {"cut": body[:half], "garbled": bytes(half) + body[half:]}
        self.wfile.write(spoilt.get(fault, body) if self.command == "GET" else b"")

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setattr(downloads, "WAITS", [0, 0])
    (log := tmp_path / "faults").touch()
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server, recording(log):
        server.url, server.files, server.faults = f"http://127.0.0.1:{server.server_port}", {}, {}
        server.retries = lambda: len(log.read_text().splitlines())
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def zipped(members):
    with ZipFile(file := io.BytesIO(), "w", ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return file.getvalue()


def test_alfworlds_games_get_three_tries(site, tmp_path, monkeypatch):
    tasks = official.pinned_tasks("train")[:3]
    monkeypatch.setattr(official, "pinned_tasks", lambda split: tasks)
    monkeypatch.setenv("ALFWORLD_DATA", str(tmp_path / "data"))
    site.files["/games"] = zipped({f"json/{task.id}/game.tw-pddl": "{}" for task in tasks})
    site.faults["/games"] = ["busy", "garbled", "cut", "cut", "garbled"]
    with pytest.raises(HarnessError, match="404"):
        OfficialAlfWorld(OfficialSettings(url=f"{site.url}/mistyped")).tasks("train")
    env = OfficialAlfWorld(OfficialSettings(url=f"{site.url}/games"))
    with pytest.raises(HarnessError, match=r"Could not download.*Connection broken.*ALFWORLD_DATA"):
        env.tasks("train")
    assert [env.source(task) for task in env.tasks("train")] == [{}] * 3 and site.retries() == 4
    assert os.listdir(tmp_path / "data") == ["json_2.1.1"]  # noqa: PTH208


def test_a_wheel_that_is_spoilt_on_its_way_or_in_the_cache_is_fetched_again(
    site, tmp_path, monkeypatch
):
    monkeypatch.setattr(wheels, "cache_folder", lambda: tmp_path / "cache")
    about = {
        "METADATA": "Metadata-Version: 2.1\nName: toy\nVersion: 1",
        "WHEEL": "Wheel-Version: 1.0",
    }
    wheel = zipped({f"toy-1.dist-info/{name}": text for name, text in about.items()})
    path, sha256 = "/toy-1-py3-none-any.whl", hashlib.sha256(wheel).hexdigest()
    site.files[path], site.faults[path] = wheel, ["cut"]
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_NO_CACHE_DIR", "1")
    monkeypatch.setenv("PIP_RESUME_RETRIES", "0")  # or a newer pip mends the cut by itself
    (tmp_path / "cache").mkdir()
    (cached := tmp_path / "cache" / f"{sha256}.whl").write_bytes(wheel[:-1])
    assert wheels.fetch_wheel(f"toy@{site.url}{path}", sha256).read_bytes() == wheel
    assert site.retries() == 1 and list(cached.parent.iterdir()) == [cached]


def test_a_model_is_asked_for_again_unless_there_is_none(site, tmp_path, monkeypatch):
    from huggingface_hub import snapshot_download

    files = {"config.json": b"{}", "model.safetensors": b"weights"}
    listing = [
        {"type": "file", "path": name, "size": len(body), "oid": hashlib.sha1(body).hexdigest()}
        for name, body in files.items()
    ]
    about = "/api/models/some/model/revision/main"
    site.files = {f"/some/model/resolve/{COMMIT}/{name}": body for name, body in files.items()}
    site.files[about] = json.dumps({"id": "some/model", "sha": COMMIT}).encode()
    site.files[f"/api/models/some/model/tree/{COMMIT}"] = json.dumps(listing).encode()
    site.faults[about] = ["busy", "cut"]

    def from_the_site(name, **options):
        return snapshot_download(
            name, endpoint=site.url, cache_dir=tmp_path, token=False, **options
        )

    monkeypatch.setattr("huggingface_hub.snapshot_download", from_the_site)
    assert (model_folder("some/model") / "model.safetensors").read_bytes() == b"weights"
    for name in ("other/model", "/no/such/folder"):
        with pytest.raises(HarnessError, match="which is not a folder"):
            model_folder(name)
    assert site.retries() == 2


def test_what_a_killed_process_was_making_is_cleared_by_the_next(tmp_path, monkeypatch):
    script = (
        "import sys; from harness.core.files import *\n"
        "with once(Path(sys.argv[1])) as made, scratch():\n"
        "    made.write_text('half'); print(flush=True); input()"
    )
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    command, pipe = [sys.executable, "-c", script, tmp_path / "thing"], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe) as other:
        other.stdout.readline()
        with scratch():
            assert len(list(tmp_path.glob("harness-*"))) == 2
        other.kill()
    with once(tmp_path / "thing") as made, scratch():
        made.write_text("whole")
    with once(tmp_path / "thing") as made:
        assert made is None
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("thing", "whole")]
