"""Installs the harness as a user would, and runs the main job outside the checkout."""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from http.client import HTTPConnection
from pathlib import Path

ROOT = Path(__file__).parents[1]
OLDEST = re.search(r'"transformers>=([\d.]+)', (ROOT / "pyproject.toml").read_text())[1]
RUN = [
    *("run", "--method", "explorer_zero", "--steps", "2", "--eval-tasks", "4", "--out", "run"),
    *("--set", "explorer_zero.proposer_scenes=2", "--set", "explorer_zero.solver_tasks=4"),
]


def output(*command, cwd=ROOT):
    return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


def wheel(scratch):
    output(sys.executable, "-m", "build", "--outdir", scratch / "dist")
    return next(scratch.glob("dist/*.whl"))


def git_url(scratch):
    """Of the last commit."""
    return f"git+{ROOT.as_uri()}@{output('git', 'rev-parse', 'HEAD').strip()}"


CASES = {
    "python3.14": (wheel, ["torch==2.13.0", f"transformers=={OLDEST}"]),
    "python3.15": (git_url, []),
}


def first_page(harness, work):
    command = [harness, "view", "run", "--no-open"]
    with subprocess.Popen(command, cwd=work, stdout=subprocess.PIPE, text=True) as viewer:
        try:
            address = re.search(r"http://([\d.:]+)/", viewer.stdout.readline())[1]
            connection = HTTPConnection(address, timeout=60)
            for path in ("/", "/assets/viewer.js", "/api/episodes"):
                connection.request("GET", path)
                body = (response := connection.getresponse()).read()
                assert response.status == 200, path
            return json.loads(body)["rows"]
        finally:
            viewer.terminate()


def check(python, scratch):
    source, pinned = CASES[python]
    programs, work = scratch / "venv" / "bin", scratch / "work"
    work.mkdir()
    output(python, "-m", "venv", programs.parent)
    packages = [*pinned, source(scratch)]
    output(programs / "pip", "install", "--no-compile", *packages, cwd=work)

    harness = programs / "harness"
    print(output(harness, *RUN, cwd=work), end="")
    assert json.loads(output(harness, "compare", "run", "run", "--json", cwd=work))["tasks"] == 4
    output(harness, "report", "run", "--out", "paper", cwd=work)
    assert "explorer_zero" in (work / "paper" / "index.html").read_text(encoding="utf-8")
    assert first_page(harness, work)
    versions = json.loads((work / "run" / "manifest.json").read_bytes())["versions"]
    assert bool(versions["commit"]) == packages[-1].startswith("git+"), versions
    print(f"Passed from a {source.__name__}: {versions}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", choices=CASES, help="Only this one.")
    chosen = parser.parse_args().python
    pythons = [chosen] if chosen else CASES
    for python in (python for python in pythons if not shutil.which(python)):
        raise SystemExit(f"There is no {python} on PATH.")
    os.environ.pop("PYTHONPATH", None)
    for python in pythons:
        with tempfile.TemporaryDirectory() as scratch:
            check(python, Path(scratch))


if __name__ == "__main__":
    main()
