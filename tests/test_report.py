import csv
import json
import re
import runpy
import shutil
import subprocess
import sys
from collections import defaultdict
from html import escape
from pathlib import Path
from statistics import fmean, stdev

import numpy as np
import pytest
from scipy import stats

from harness.core.errors import HarnessError
from harness.evaluation.statistics import FEW_SEEDS
from harness.experiment.layers import merge
from harness.reporting.paths import without_folders
from harness.reporting.report import sections, write_report
from harness.reporting.report.styles import method_styles

pytestmark = pytest.mark.filterwarnings("error")

write_run = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks/results.py"))["write_run"]
METHODS = [
    "explorer_zero",
    "explorer_zero:no_subtasks",
    "explorer_zero+zero_rl",
    "zero_rl",
    "actguide",
]
ODD = [
    *("$x^2$ 50% a_b #1 &{~}", "<script>alert(1)</script>", "=cmd|' /C calc'!A0", r"\input{x}\\"),
    *("方法 метод é\x01", "[*_hidden_*]", "_under", "../../up", "long" * 80),
]


def rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def behind(out, name, **where):
    """The rows of the CSV behind `tables/NAME` or `figures/NAME`."""
    (path,) = out.glob(name.replace("/", "/*-") + ".csv")
    return [row for row in rows(path) if all(row[key] == value for key, value in where.items())]


def column(records, name):
    return [float(record[name]) for record in records]


def contents(out):
    return {str(p.relative_to(out)): p.read_bytes() for p in out.rglob("*") if p.is_file()}


def bare(path, wins, *, tasks=100, seeds=1, samples=1, env="maze"):
    """Each method wins its first so many tasks, and one more with each seed."""
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["method", "env", "split", "seed", "task_id", "sample", "success"])
        for method, won in wins.items():
            for seed, task, sample in np.ndindex(seeds, tasks, samples):
                writer.writerow([method, env, "test", seed, task, sample, int(task < won + seed)])
    return path


def edit_manifest(folder, **changes):
    folder.manifest.write_text(json.dumps(merge(folder.read_manifest(), changes)))


def page_of(sources, out):
    return write_report(sources, out, form="page").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    root = tmp_path_factory.mktemp("study")
    runs = {
        method: [
            write_run(root / f"runs/{n}-{seed}", method, seed, env="appworld") for seed in range(3)
        ]
        for n, method in enumerate(METHODS)
    }
    write_run(root / "runs/killed", "zero_rl", 9).scores.unlink()
    write_report([root / "runs"], root / "out")
    return runs, root / "out"


@pytest.fixture(scope="module")
def odd(tmp_path_factory):
    root = tmp_path_factory.mktemp("odd")
    wins = {name: 3 * n for n, name in enumerate([*ODD, *(f"m{n}" for n in range(21))])}
    source = bare(root / "a.csv", wins, env="../$<b>%")
    return write_report([source], root / "out", title="<script> 100% \\").parent


def episodes(runs):
    return [row for run in runs for row in rows(run.scores)]


def percent(records):
    return 100 * fmean(int(record["success"]) for record in records)


def grouped(records, *keys):
    groups = defaultdict(list)
    for record in records:
        groups[tuple(record[key] for key in keys)].append(record)
    return list(groups.values())


def test_the_main_table_agrees_with_the_episodes(study):
    runs, out = study
    for method in METHODS:
        (row,) = behind(out, "tables/main", method=method)
        all_of = episodes(runs[method])
        passes = [percent(group) for group in grouped(all_of, "seed", "sample")]
        scenarios = grouped(all_of, "seed", "sample", "scenario")
        expected = {
            "seeds": 3,
            "tgc_mean": fmean(passes),
            "tgc_deviation": stdev(passes),
            "sgc_mean": 100 * fmean(percent(group) == 100 for group in scenarios),
            "pass_at_4": 100 * fmean(percent(g) > 0 for g in grouped(all_of, "seed", "task_id")),
            "training_tokens": fmean(
                r.read_metrics()[-1]["cost/sampled_tokens"] for r in runs[method]
            ),
        }
        assert {name: float(row[name]) for name in expected} == pytest.approx(expected)
        assert float(row["tgc_ci_low"]) < fmean(passes) < float(row["tgc_ci_high"])
        assert f"{fmean(passes):.1f} ± {stdev(passes):.1f}" in (out / "report.md").read_text()


def test_variants_and_stages_are_paired_with_their_parts(study):
    runs, out = study
    pairs = {name: behind(out, f"tables/{name}") for name in ("ablations", "stages")}
    assert [(row["method"], row["against"]) for table in pairs.values() for row in table] == [
        ("explorer_zero:no_subtasks", "explorer_zero"),
        ("explorer_zero+zero_rl", "zero_rl"),
        ("explorer_zero+zero_rl", "explorer_zero"),
    ]
    for row in pairs["ablations"] + pairs["stages"]:
        ours, theirs = (percent(episodes(runs[row[side]])) for side in ("method", "against"))
        assert float(row["difference"]) == pytest.approx(ours - theirs, abs=1e-5)


def test_differences_are_corrected_as_bonferroni_would(tmp_path):
    write_report([bare(tmp_path / "a.csv", {"a": 20, "b": 35, "c": 37})], out := tmp_path / "out")
    (row,) = behind(out, "tables/differences", method="b", against="a")
    changes = [100] * 15 + [0] * 85
    for ends, level in [("ci", 1 - 0.05 / 3), ("uncorrected", 0.95)]:
        expected = stats.ttest_1samp(changes, 0).confidence_interval(level)
        assert [float(row[f"{ends}_{end}"]) for end in ("low", "high")] == pytest.approx(expected)
    assert behind(out, "tables/differences", method="c", against="b")[0]["direction"] == "undecided"


def test_breakdowns_agree_with_the_episodes(study):
    runs, out = study
    all_of = episodes(runs["actguide"])
    bins = behind(out, "figures/complexity", series="actguide", x_axis="API calls")
    assert len(bins) == 4 and sum(column(bins, "n")) == 60
    for row in bins:
        low, high = map(int, re.findall(r"\d+", row["x"])[:2])
        inside = [episode for episode in all_of if low <= int(episode["api_calls"]) <= high]
        assert (float(row["y"]), int(row["n"])) == pytest.approx(
            (percent(inside), len(inside) / 12)
        )
    for row in behind(out, "figures/turn_budget", series="actguide"):
        won = [e["success"] == "1" and int(e["turns"]) <= float(row["x"]) for e in all_of]
        assert float(row["y"]) == pytest.approx(100 * fmean(won), abs=1e-5)
    gains = behind(out, "figures/apps_subtasks")
    assert len(gains) == 7
    for row in gains:
        ours, theirs = (
            percent([e for e in episodes(runs[method]) if row["x"].split()[0] in e["apps"].split()])
            for method in METHODS[:2]
        )
        assert float(row["y"]) == pytest.approx(ours - theirs, abs=1e-5)


@pytest.mark.parametrize(
    ("axis", "key"), [("Step", "step"), ("Sampled tokens", "cost/sampled_tokens")]
)
def test_a_curve_is_the_mean_of_its_seeds_with_a_standard_error(study, axis, key):
    runs, out = study
    points = behind(out, "figures/learning", series="zero_rl", x_axis=axis)
    logged = [
        [r for r in run.read_metrics() if "validation/success" in r] for run in runs["zero_rl"]
    ]
    lines = [
        ([r.get(key, 0) for r in log], [100 * r["validation/success"] for r in log])
        for log in logged
    ]
    values = np.array([np.interp(column(points, "x"), *line) for line in lines])
    assert column(points, "x")[-1] == min(x[-1] for x, _ in lines)
    assert column(points, "y") == pytest.approx(values.mean(axis=0))
    assert column(points, "high") == pytest.approx(values.mean(axis=0) + stats.sem(values))


def test_a_claim_about_training_takes_the_seed_as_its_unit(study):
    runs, out = study
    table = behind(out, "tables/claims_explorer_zero_training")
    (row,) = (row for row in table if row["quantity"].startswith("acceptance_rate"))
    logs = [[r["acceptance_rate"] for r in run.read_metrics()[1:]] for run in runs["explorer_zero"]]
    changes = [fmean(log[-6:]) - fmean(log[:6]) for log in logs]
    expected = stats.ttest_1samp(changes, 0).confidence_interval(1 - 0.05 / len(table))
    assert [float(row["low"]), float(row["high"])] == pytest.approx(expected, abs=1e-5)
    assert row["verdict"] == "supported"
    (risk,) = (r for r in behind(out, "tables/claims_actguide_training") if "risk" in r["claim"])
    assert float(risk["value"]) == pytest.approx(3, abs=0.1)  # from 1 to 8


@pytest.mark.parametrize(
    ("guided", "beats", "keeps_up"),
    [
        (800, "supported", "supported"),
        (595, "supported", "supported"),
        (550, "supported", "undecided"),
        (401, "undecided", "contradicted"),
        (200, "contradicted", "contradicted"),
    ],
)
def test_a_claim_is_judged_by_its_interval(tmp_path, guided, beats, keeps_up):
    wins = {"actguide": guided, "zero_rl": 400, "sft+zero_rl": 600}
    write_report([bare(tmp_path / "a.csv", wins, tasks=1000)], out := tmp_path / "out")
    table = behind(out, "tables/claims_actguide")
    assert [(row["bound"], row["verdict"]) for row in table] == [("0", beats), ("-5.0", keeps_up)]
    assert {row["caveats"] for row in table} == {"cost unknown"}
    assert f"{beats}\N{DAGGER}" in (out / "index.html").read_text()
    assert not list(out.glob("tables/*explorer*"))


def test_one_seed_unequal_cost_and_other_settings_are_told(tmp_path):
    for method, steps, rate in [("explorer_zero", 20, 0.1), ("zero_rl", 5, 0.2)]:
        run = write_run(tmp_path / "runs" / method, method, 0, steps=steps)
        edit_manifest(run, config={"learner": {"learning_rate": rate}})
    page = page_of([tmp_path / "runs"], tmp_path / "out")
    assert re.search(r"at [34]\.\d\d times the tokens; learner.learning_rate differs", page)
    assert FEW_SEEDS in page
    assert re.search(r"acceptance_rate: late.*<td>undecided</td>", page)


def test_every_table_and_figure_has_its_files(study):
    _, out = study
    files, page = contents(out), (out / "index.html").read_text()
    kinds = defaultdict(set)
    for name in files.keys() - {"index.html", "report.md", "report.tex"}:
        kinds[name.rpartition(".")[0]].add(name.rpartition(".")[2])
    for name, found in kinds.items():
        assert found == ({"csv", "tex"} if name.startswith("tables") else {"csv", "pdf", "png"})
    assert {name.partition("-")[2] for name in kinds} >= {
        *("proposer", "rejections", "composition", "signal", "guidance", "off_policy_risk"),
        *("collapse", "types", "apps", "complexity_gain", "cost", "published"),
    }
    links = re.findall(r'(?:href|src)="(?!#|data:)([^"]*)"', page)
    links += re.findall(r"\]\(([^)]*)\)", files["report.md"].decode())
    assert set(links) == files.keys() - {"index.html", "report.md", "report.tex"}
    assert "<script" not in page and "runs/killed" in page
    assert "harness run --method actguide --env appworld --seed 2" in page
    assert {row["origin"] for row in behind(out, "tables/published")} == {"published"}
    assert not any(str(out.parent).encode() in content for content in files.values())


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_compiles(study, odd, tmp_path):
    for out in (study[1], odd):
        command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "-no-shell-escape"]
        result = subprocess.run(
            [*command, f"-output-directory={tmp_path}", "report.tex"], cwd=out, capture_output=True
        )
        assert result.returncode == 0, result.stdout[-2000:]
        assert b"Missing character" not in (tmp_path / "report.log").read_bytes()


def test_odd_names_stay_text(odd):
    page, markdown = ((odd / name).read_text() for name in ("index.html", "report.md"))
    assert "<script" not in page and "<b>%" not in page and escape(ODD[1]) in page
    assert not re.search(r"(?<!\\)[<$]", markdown)
    methods = [row["method"] for row in behind(odd, "tables/main")]
    assert len(methods) == 30 and methods[:9] == [f"'{n}" if n[0] == "=" else n for n in ODD]
    assert all(re.fullmatch(r"(tables/|figures/)?[\w-]+\.\w+", name) for name in contents(odd))
    assert r"\input" not in next(odd.glob("tables/*-main.tex")).read_text(encoding="ascii")


@pytest.mark.parametrize(
    ("wins", "shape"),
    [
        ({"a": 1}, {"tasks": 1}),
        ({"a": 0, "b": 0}, {"samples": 2}),
        ({"a": 0, "b": 1}, {"tasks": 1, "seeds": 2}),
    ],
)
def test_the_least_data_gives_only_what_it_can(tmp_path, wins, shape):
    page = write_report([bare(tmp_path / "a.csv", wins, **shape)], tmp_path / "out").read_text()
    expected = [
        "Main results",
        *["Paired differences"] * (len(wins) > 1),
        "Protocol, cost and commands",
    ]
    assert re.findall(r"<h3 [^>]*>(.*)</h3>", page) == expected
    assert not re.search(r"\b(nan|None|inf)\b", re.sub(r"(?s)<style>.*</style>", "", page))
    assert ("pass@" in page) == ("samples" in shape)


def test_environments_stand_side_by_side(tmp_path):
    files = [
        bare(tmp_path / "a.csv", {"x": 10, "y": 30}),
        bare(tmp_path / "b.csv", {"y": 50}, env="web"),
    ]
    write_report(files, out := tmp_path / "out")
    table = "| Method | maze, test | web, test |\n| --- | --: | --: |\n| x | 10.0 | \N{EN DASH} |\n"
    assert table + "| y | **30.0** | 50.0 |" in (out / "report.md").read_text()


def test_too_many_figures_are_shared_out_with_a_note(tmp_path, monkeypatch):
    monkeypatch.setattr(sections, "_MOST_FIGURES", 2)
    for env in ("a", "b"):
        write_run(tmp_path / "runs" / env, "zero_rl", 0, env=env)
    page = page_of([tmp_path / "runs"], tmp_path / "out")
    assert page.count("<img") == page.count("A report on its runs alone has them all") == 2


def test_one_run_shows_its_own_metrics_proposals_and_settings(tmp_path):
    run = write_run(tmp_path / "run", "zero_rl", 0, tasks=6, base=False)
    lines = [{"step": n, "my $metric/x": [0.5, float("nan"), 2][n], "stage": n} for n in range(3)]
    run.metrics.write_text("".join(json.dumps(line) + "\n" for line in lines))
    scores = [
        row
        | {"model": "nano", "protocol": "tasks=6/90", "score": -100 + 75 * int(row["sample"]) // 2}
        | {"stop": "token_limit" if row["sample"] == "0" else "turn_limit"}
        for row in rows(run.scores)
    ]
    with run.scores.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(scores[0]))
        writer.writeheader()
        writer.writerows(scores)
    proposal = {"checkpoint": [], "subtasks": [], "rejection": None, "solver_success": 0.5}
    run.write_records("proposals", "000001", [proposal | {"description": "<i>Wash a mug"}])
    command = "harness run --model '/home/my name/weights' --set 'data.actions=\"/home/x/a.jsonl\"'"
    edit_manifest(run, command=command, config={"model": "/home/my name/weights"})

    page = write_report([run.path], out := tmp_path / "out").read_text()
    for words in [
        "&lt;i&gt;Wash a mug",
        "a subset of 6 of the split",
        "scripted play",
        "6 of 24 for",
    ]:
        assert words in page
    assert "--model weights" in page and "model = &#34;weights" in page and "/home" not in page
    assert column(behind(out, "figures/metrics", panel="My $metric"), "y") == [0.5, 2]
    assert column(behind(out, "tables/main"), "score_mean") == [12 / 4]

    edit_manifest(run, confidential=True)
    write_report([run.path], out, form="page")
    assert list(contents(out)) == ["index.html"] and b"mug" not in contents(out)["index.html"]


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("/a/b.py:X+/c d/e.py:Y+sft", "b.py:X+e.py:Y+sft"),
        ("/runs/sft+zero_rl/adapter/", "adapter/"),
        ('key=["~/a/b", "/c"]', 'key=["b", "c"]'),
        ("m (a=/x/y, b=/x/z)", "m (a=y, b=z)"),
        *((kept, kept) for kept in ("Qwen/Qwen3-4B", "https://a.example/v1", "tasks=6/90")),
    ],
)
def test_an_absolute_path_keeps_its_last_part(text, shown):
    assert without_folders(text) == shown


def test_a_method_keeps_its_style_and_shares_it_with_none():
    names = [*METHODS, "sft_rl", *(f"m{n}" for n in range(100))]
    styles = method_styles(names)
    assert len(set(styles.values())) == len(names)
    again = method_styles(["other", "sft+zero_rl", "actguide"])
    assert (again["actguide"], again["sft+zero_rl"]) == (styles["actguide"], styles["sft_rl"])


def test_another_process_writes_the_same_bytes_without_torch(odd, tmp_path):
    script = (
        "import sys; from pathlib import Path; from harness.reporting.report import write_report\n"
        "write_report([Path(sys.argv[1])], Path(sys.argv[2]), title=sys.argv[3])\n"
        "assert 'torch' not in sys.modules"
    )
    source = shutil.copy(odd.with_name("a.csv"), tmp_path)
    subprocess.run(
        [sys.executable, "-c", script, source, tmp_path / "out", "<script> 100% \\"], check=True
    )
    assert contents(tmp_path / "out") == contents(odd)


def test_writing_again_replaces_only_the_reports_own_files(tmp_path):
    out, source = tmp_path / "out", tmp_path / "a.csv"
    write_report([bare(source, {"a": 1, "b": 2}, env="old")], out)
    mine = {"notes.txt": b"mine", "tables/mine.tex": b"mine", "../outside.txt": b"mine"}
    for name, content in mine.items():
        (out / name).write_bytes(content)
    page = out / "index.html"
    page.write_text(
        page.read_text().replace('content="report.md', 'content="../outside.txt report.md')
    )
    write_report([bare(source, {"a": 1})], out)
    write_report([source], tmp_path / "fresh")
    assert (out / "../outside.txt").read_bytes() == mine.pop("../outside.txt")
    assert contents(out) == contents(tmp_path / "fresh") | mine


@pytest.mark.parametrize("name", ["index.html", "report.md", "tables"])
def test_a_users_file_is_never_overwritten(tmp_path, name):
    (out := tmp_path / "out").mkdir()
    (out / name).write_text("mine")
    with pytest.raises(HarnessError, match=name):
        write_report([bare(tmp_path / "a.csv", {"a": 1})], out)
    assert contents(out) == {name: b"mine"}


def test_bad_input_leaves_the_folder_as_it_was(tmp_path):
    write_report([source := bare(tmp_path / "a.csv", {"a": 1})], out := tmp_path / "out")
    before = contents(out)
    damaged = write_run(tmp_path / "run", "zero_rl", 0, tasks=3)
    damaged.metrics.write_text('{"step": 1, "reward": "high"}\n')
    for sources, cause in [
        ([], "at least one"),
        ([tmp_path / "absent"], "no file or folder"),
        ([source, bare(tmp_path / "b.csv", {"b": 1}, tasks=5)], "not comparable"),
        ([damaged.path], "metrics.jsonl is damaged"),
    ]:
        with pytest.raises(HarnessError, match=cause):
            write_report(sources, out)
    assert contents(out) == before
    with pytest.raises(HarnessError, match="not a folder"):
        write_report([source], source)
