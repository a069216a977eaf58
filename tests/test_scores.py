import gzip

import numpy as np
import pytest

from harness import Episode, HarnessError, StopReason, Task
from harness.core.csv_text import csv_text
from harness.evaluation import score_file
from harness.evaluation.protocol import subset
from harness.evaluation.score_file import read_scores, score_row, write_scores
from harness.evaluation.statistics import rate

GRID = np.array([[1, 1, 0, 1], [0, 0, 0, 1], [0, 1, 0, 1]])


def as_csv(grid):
    rows = [f"m,alfworld,valid_seen,0,task{t},{s},{won}" for (t, s), won in np.ndenumerate(grid)]
    return "\n".join(["method,env,split,seed,task_id,sample,success", *rows]) + "\n"


def saved(folder, text, name="scores.csv"):
    (folder / name).write_text(text, encoding="utf-8", newline="")
    return folder / name


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace(",", ";"),
        lambda text: text.replace(",", "\t"),
        lambda text: text.replace(",", ", "),
        lambda text: "My results,,\n\n" + text.replace("\n", "\n,,,\n"),
        lambda text: text.replace("task_id", "Task ID").replace("success", "SUCCESS"),
        lambda text: text.replace(",1\n", ",TRUE\n").replace(",0\n", ",0.0\n"),
    ],
)
def test_files_as_people_save_them(tmp_path, resave):
    assert (read_scores(saved(tmp_path, resave(as_csv(GRID))))[0].success[0] == GRID).all()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("m,alfworld,valid_seen,0,task1,2,0\n", "", "lacks seed 0, task task1, sample 2"),
        ("task1,2,0", "task1,1,0", "line 8: a second row"),
        ("task1,2,0", "task1,2,0.5", "line 8: success is '0.5'"),
        ("task1,2,0", "task1,2,", "line 8: no value for success"),
        ("valid_seen,0,task2,3", "train,0,task2,3", "lacks seed 0, task task2, sample 3"),
        ("sample,", "try,", "lacks these columns: sample"),
        ("success", "sucess", "Did you mean 'success' by 'sucess'"),
        (
            "success\nm,alfworld,valid_seen,0,task0,0,1",
            "success,turns\nm,a,b,0,c,0,1,-3",
            "turns is",
        ),
        pytest.param("task1,2,0", "," * 2**21, "limit of 1 MiB in one line", id="line"),
        pytest.param("method", f"{list(range(1000))},method", "1,000 columns", id="columns"),
    ],
)
def test_a_bad_file_is_refused_by_name(tmp_path, old, new, message):
    with pytest.raises(HarnessError, match=message):
        read_scores(saved(tmp_path, as_csv(GRID).replace(old, new)))


def test_a_file_may_hold_several_methods(tmp_path):
    other = as_csv(1 - GRID).partition("\n")[2].replace("m,alfworld", "n,ALFWorld")
    first, second = read_scores(saved(tmp_path, as_csv(GRID) + other))
    assert (second.method, second.env) == ("n", "alfworld")
    assert (first.success + second.success == 1).all()


def test_a_file_that_lost_whole_tasks_is_incomplete_by_its_protocol(tmp_path):
    text = as_csv(GRID).replace("method,", "protocol,method,").replace("\nm,", "\ntasks=4/9 x,m,")
    with pytest.raises(HarnessError, match="has 3 of its protocol's 4 tasks"):
        read_scores(saved(tmp_path, text))


def test_only_a_number_that_is_constant_in_a_task_is_its_measure(tmp_path):
    rows = [f"m,appworld,dev,0,ab_{t},{s},1,{t + 5},{s},x" for t in (1, 2) for s in (0, 1)]
    text = "\n".join(["method,env,split,seed,task_id,sample,success,hops,latency,note", *rows])
    (scores,) = read_scores(saved(tmp_path, text))
    assert [task.measures for task in scores.tasks] == [{"hops": 6}, {"hops": 7}]
    assert [task.scenario for task in scores.tasks] == ["ab", "ab"]


def test_a_task_named_like_a_formula_is_stored_as_text_and_read_back(tmp_path):
    row = score_row(Episode(Task("=SUM(A1)", "test", "@kind"), ""), 0)
    labels = {"method": "m", "env": "e", "split": "test", "seed": 0}
    write_scores(tmp_path / "scores.csv", [labels | row])
    assert ",'=SUM(A1)," in (tmp_path / "scores.csv").read_text()
    assert read_scores(tmp_path / "scores.csv")[0].tasks[0].id == "=SUM(A1)"


def test_scenarios_count_within_a_pass_and_a_failures_score_as_zero(tmp_path):
    """Every task of `b` is won in some pass, but never both in the same one."""
    outcomes = {"a_1": [100, 100], "a_2": [100, -100], "b_1": [100, 40], "b_2": [20, 100]}
    episodes = [
        Episode(Task(name, "test", "", scenario=name[0]), "", stop=stop, score=score)
        for name, scores in outcomes.items()
        for score in scores
        for stop in [StopReason.SUCCESS if score == 100 else StopReason.ENVIRONMENT]
    ]
    labels = {"method": "m", "env": "e", "split": "test", "seed": 0}
    rows = [labels | score_row(episode, n % 2) for n, episode in enumerate(episodes)]
    write_scores(tmp_path / "scores.csv", rows)
    (scores,) = read_scores(tmp_path / "scores.csv")
    assert (rate(scores).mean, rate(scores.whole_scenarios()).mean) == (62.5, 25)
    assert rate(scores.partial_credit()).mean == pytest.approx(560 / 8)
    tasks = [episode.task for episode in episodes[::2]]
    assert [len(subset(tasks, size)) for size in (1, 2, 3)] == [2, 2, 4]


@pytest.mark.parametrize(("filler", "limit"), [(b"\n", "5,000,000 lines"), (b"x", "8 MiB")])
def test_what_a_file_expands_to_is_limited(tmp_path, monkeypatch, filler, limit):
    monkeypatch.setattr(score_file, "LIMITS", score_file.LIMITS._replace(mib=8))
    (path := tmp_path / "scores.csv.gz").write_bytes(gzip.compress(filler * 2**24, 1))
    with pytest.raises(HarnessError, match=f"over the limit of {limit} for a score file"):
        read_scores(path)


def test_text_that_starts_like_a_formula_is_written_inert_and_read_back(tmp_path):
    ids = sorted(["=1+1", "'=1+1", "@a", "-b", "+c", "'d", "e"])
    shared = {"method": "m", "env": "e", "split": "test", "seed": 0, "sample": 0, "success": 1}
    text = csv_text([{"task_id": name, "task_type": name} | shared for name in ids])
    assert not any(line.startswith(tuple("=+-@")) for line in text.splitlines())
    (scores,) = read_scores(saved(tmp_path, text))
    assert [task.id for task in scores.tasks] == [task.kind for task in scores.tasks] == ids


@pytest.mark.parametrize(
    ("separator", "cells", "expected"),
    [
        (",", ['"1,234"', "56"], [1234, 56]),
        (";", ["1,234", "1,234,567.5"], [1234, 1234567.5]),
        (";", ["1\u00a0234,5", "12\u202f000"], [1234.5, 12000]),
        (";", ["1,234", "0,5"], [1.234, 0.5]),
        ("\t", ["0,125", "1.234,5"], [0.125, 1234.5]),
    ],
)
def test_a_comma_is_a_decimal_mark_only_where_it_must_be(tmp_path, separator, cells, expected):
    header = "method env split seed task_id sample success length turns stop score"
    thousand, score = ('"1,234"', '"12,125"') if separator == "," else ("1,234", "12,125")
    lines = [
        header,
        *(f"m e s 0 t{n} 0 1 {cell} {thousand} x {score}" for n, cell in enumerate(cells)),
    ]
    (tmp_path / "s.csv").write_text("\n".join(lines).replace(" ", separator))
    (scores,) = read_scores(tmp_path / "s.csv")
    assert [task.measures["length"] for task in scores.tasks] == expected
    assert (scores.turns == 1234).all() and (scores.score == 12.125).all()
