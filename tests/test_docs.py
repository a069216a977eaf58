"""Every command, setting and link in the manual is one that the product takes."""

import configparser
import re
import shlex
import tomllib
from pathlib import Path
from urllib.parse import unquote

import pytest
import typer

from harness.cli.main import app
from harness.experiment import api
from harness.experiment.config import environment_from, resolve
from harness.experiment.layers import parse_assignments
from harness.experiment.study import read_study
from scripts.configuration_page import PROJECT
from tests import helpers

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("reports/**/README.md")]
_BLOCK = re.compile(r"(?ms)^```(\w*)\n(.*?)^```")
_SAVED_AS = re.compile(r"\A# ([\w.]+)\n")
_PLACEHOLDER = re.compile(r"(?<![\w-])[A-Z][A-Z_]*(?![\w/-])|\.\.\.|\[--")

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def blocks(page, *languages):
    return [text for language, text in _BLOCK.findall(page.read_text()) if language in languages]


def commands(page):
    """Those in blocks, and those in the text."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    lines += re.findall(r"(?m)^\$ (.*)", "".join(blocks(page, "console")))
    prose = " ".join(_BLOCK.sub("", page.read_text()).split())
    lines += re.findall(r"`((?:harness|python|tox|pytest) [^`]+)`", prose)
    return [part.strip() for line in lines for part in re.split(r" && | \| ", line)]


def save_files(page, folder):
    """A block that begins with a file's name as a comment is that file."""
    for text in blocks(page, "toml", "python"):
        if named := _SAVED_AS.match(text):
            (folder / named[1]).write_text(text)


def check_harness(line, arguments):
    group = typer.main.get_command(app)
    if arguments[0] == "--help":
        return
    command = group.commands[arguments[0]]
    known = {name for option in command.params for name in (*option.opts, *option.secondary_opts)}
    assert set(re.findall(r"--[\w-]+", " ".join(arguments))) <= known, line
    has_settings = {"--method", "--env", "--model", "sweep"} & set(arguments[:-1])
    if _PLACEHOLDER.search(line) or not has_settings:
        return
    given = command.make_context(arguments[0], arguments[1:]).params
    settings = parse_assignments(given.get("assignments"))
    named = {
        key: given.get(key)
        for key in ("method", "env", "profile", "model", "protocol", "seed", "steps")
    }
    if arguments[0] == "sweep":
        read_study(Path(given["study"]), given["methods"] or (), settings)
    elif arguments[0] in ("run", "eval", "collect") and not given.get("run_dir"):
        named |= {"method": named["method"] or "base", "eval": {"split": given.get("split")}}
        resolve(api.flags(settings, **named, endpoint={"url": given.get("endpoint")}))
    elif arguments[0] in ("play", "pretrain"):
        environment_from(api.flags(settings, env=given["env"])).close()


@each_page
def test_commands_are_valid(page, tmp_path, monkeypatch):
    for name in ("reports", "regression"):
        (tmp_path / name).symlink_to(ROOT / name)
    save_files(page, tmp_path)
    monkeypatch.chdir(tmp_path)
    tox = configparser.ConfigParser(interpolation=None)
    tox.read(ROOT / "tox.ini")
    for line in commands(page):
        words = [word.removeprefix(".venv/bin/") for word in shlex.split(line, comments=True)]
        if "harness" in words:
            check_harness(line, words[words.index("harness") + 1 :])
        for name in re.findall(r"tox -e ([\w-]+)", line):
            assert f"testenv:{name}" in tox, line
        for names in re.findall(r"\.\[(.*?)\]", line):
            assert set(names.split(",")) <= PROJECT["optional-dependencies"].keys(), line
        scripts = re.findall(r"((?:benchmarks|tests|scripts)[/.]\w+)", line)
        assert all((ROOT / f"{name.replace('.', '/')}.py").exists() for name in scripts), line
    for text in blocks(page, "toml"):
        table = tomllib.loads(text)
        if "extends" in table:
            (protocol := tmp_path / "block.toml").write_text(text)
            resolve({"method": "base", "protocol": str(protocol)})
        elif "methods" in table:
            (study := tmp_path / "block.toml").write_text(text)
            read_study(study, (), {})
        else:
            resolve({}, {"method": "base", "env": "search"} | table)


def test_a_mistaken_command_would_be_found():
    for line, error in [("run --metod x", AssertionError), ("run --method zero_lr", Exception)]:
        with pytest.raises(error, match=r"metod|zero_lr"):
            check_harness(line, line.split())


@each_page
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / unquote(target) if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", _BLOCK.sub("", path.read_text()))
            slugs = [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
            assert anchor in slugs, f"{target}#{anchor}"


def test_the_manual_takes_a_new_method_into_a_comparison(tmp_path):
    save_files(page := ROOT / "docs/extending.md", tmp_path)
    (sweep,) = (line for line in commands(page) if line.startswith("harness sweep"))
    small = ["seeds=[0]", "budget.tokens=1", "eval.tasks=2", "agent.max_turns=3"]
    flags = [word for setting in small for word in ("--set", setting)]
    output = helpers.succeeded(
        helpers.harness(*shlex.split(sweep, comments=True)[1:], *flags, cwd=tmp_path)
    )
    report = (tmp_path / output.split("Report: ")[1].strip()).with_name("report.md").read_text()
    assert "| Brisk | zero_rl |" in report
