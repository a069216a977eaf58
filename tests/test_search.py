"""Questions, the embedded index, matching and `search_lite`."""

import asyncio
import base64
import csv
import hashlib
import json
import math
import re
from collections import Counter
from random import Random

import pyarrow
import pytest
from pyarrow import parquet

import harness
from harness import HarnessError
from harness.envs.search import index
from harness.envs.search.backend import split_text
from harness.envs.search.episode import parse
from harness.envs.search.lite import SearchLite
from harness.envs.search.matching import matches
from harness.evaluation.protocol import subset
from harness.experiment.config import make_environment
from harness.rollout.loop import AgentLoop
from harness.rollout.protocol import Protocol
from harness.rollout.reader import Move
from tests import helpers
from tests.test_search_web import play

ROWS = [
    {"question": "Who built it, and when?", "answer": "Ada, 1843", "hops": 2},
    {"question": "长城在哪里", "answer": "中国", "hops": 1},
]


def write(path, rows):
    if path.suffix == ".parquet":
        parquet.write_table(pyarrow.Table.from_pylist(rows), path)
    elif path.suffix == ".csv":
        with path.open("w", newline="", encoding="utf-8-sig") as file:
            table = csv.DictWriter(file, list(rows[0]))
            table.writeheader()
            table.writerows(rows)
    else:
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


def read(split, path, **settings):
    return list(make_environment("search", {split: str(path)} | settings).questions(split).values())


@pytest.fixture
def documents(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (folder := tmp_path / "documents" / "in here").mkdir(parents=True)
    (folder / "engine.TXT").write_text("filler " * 900 + "\nAda described the engines in 1843.")
    (folder / "wall.html").write_text(
        "<title>长城</title><p>长城位于中国北方。<a href=engine.TXT>x</a>"
    )
    (folder / ".secret.txt").write_text("Ada")
    write(folder / "more.jsonl", [{"id": 7, "title": "北京", "contents": "北京是一座很长的城市。"}])
    return {"documents": str(folder.parent), "test": write(tmp_path / "test.jsonl", ROWS)}


def test_every_form_of_a_file_gives_the_same_questions(tmp_path):
    clean = read("test", write(tmp_path / "q.jsonl", ROWS))
    assert [(q.text, q.answers, q.measures) for q in clean] == [
        (row["question"], (row["answer"],), {"hops": row["hops"]}) for row in ROWS
    ]
    for suffix in ("csv", "parquet"):
        assert read("test", write(tmp_path / f"q.{suffix}", ROWS)) == clean
    (saved := tmp_path / "saved.CSV").write_text(
        "My questions\n\nQuery ;Gold Answer;HOPS;answer\r\n"
        "Who built it, and when?;Ada, 1843;2;x\r\n;;;\r\n长城在哪里;中国;1;x\r\n"
    )
    assert read("test", saved, columns={"question": "query", "answer": "Gold answer"}) == clean
    (array := tmp_path / "q.json").write_text(json.dumps(ROWS[::-1], indent=2))
    assert read("test", array) == clean[::-1]


def test_lists_in_cells_are_lists(tmp_path):
    row = {"question": "Q", "answer": '["A", "B"]', "actions": ["search A"], "hops": "NaN"}
    (question,) = read("test", write(tmp_path / "q.csv", [row]))
    assert question[2:] == (("A", "B"), "", {}, ("search A",))


def encrypt(text, key):
    return base64.b64encode(
        bytes(b ^ key[n % len(key)] for n, b in enumerate(text.encode()))
    ).decode()


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
def test_the_benchmarks_are_read_as_published(tmp_path, suffix):
    def first(split, *rows):
        (question,) = read(split, write(tmp_path / f"{split}.{suffix}", list(rows)))
        return question.text, *question.answers, question.kind

    gaia = {"task_id": "a", "Question": "Q?", "Level": "2", "Final answer": "0", "file_name": ""}
    with_file = gaia | {"task_id": "b", "file_name": "b.xlsx"}
    assert first("gaia", gaia, with_file) == ("Q?", "0", "Level 2")
    with pytest.raises(HarnessError, match="withheld"):
        first("gaia", gaia | {"Final answer": "?"})

    info = {"Difficulty_Level": "Hard"}
    walk = {"Question": "Q?", "Answer": "A", "Root_Url": "https://example.org"}
    found = first("webwalkerqa", walk | {"Info": json.dumps(info) if suffix == "csv" else info})
    assert found == ("Q?\nStart from https://example.org", "A", "hard")

    plain = {"prompt": "长城在哪里", "answer": "中国"}
    hidden = {name: encrypt(text, b"bird") for name, text in plain.items()}
    for row in (plain, hidden):
        assert first("xbench", row | {"id": 1, "canary": "bird"}) == ("长城在哪里", "中国", "")

    plain = {"Question": "长城在哪里", "Answer": "1987", "Topic": "地理"}
    hidden = {name: encrypt(text, hashlib.sha256(b"bird").digest()) for name, text in plain.items()}
    for row in (plain, hidden):
        assert first("browsecomp_zh", row | {"canary": "bird"}) == tuple(plain.values())
    with pytest.raises(HarnessError, match="does not decrypt"):
        first("browsecomp_zh", hidden | {"canary": "cat"})


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("q.jsonl", '{"question": "Q", "anser": "A"}', "line 1: no value for answer. Did you"),
        ("q.jsonl", '{"question": "Q", "answer": {"a": 1}}', "answer is not text"),
        ("q.jsonl", '{"id": 1, "question": "Q", "answer": "A"}\n' * 2, "line 2: a second"),
        ("q.csv", "question,answer\nWho, then?,Ada\n", "line 2: more values than columns"),
        ("q.tsv", 'question\tanswer\nQ\t"Heroes\nR\tb\n', "as CSV after line 1"),
        ("q.csv", "question,answer,canary\nQUJDREVG,QUJD,x\n", "it is encrypted"),
        ("q.csv", "question,answer\n", "holds no question"),
        ("q.parquet", "text", "as Parquet"),
        ("q.xlsx", "text", "does not end in"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(HarnessError, match=cause):
        read("test", tmp_path / name)


def test_validation_is_held_out_and_a_leak_is_refused(tmp_path):
    rows = [{"question": f"Is it {n}?", "answer": "no"} for n in range(50)]
    env = make_environment("search", {"train": write(tmp_path / "train.csv", rows)})
    train, held = ({q.text for q in env.questions(s).values()} for s in ("train", "validation"))
    assert (len(train), len(held), len(train | held)) == (45, 5, 50)
    leak = write(tmp_path / "test.csv", [{"question": "is it  7?", "answer": "no"}])
    with pytest.raises(HarnessError, match="holds 1 of the test questions"):
        read("test", leak, train=str(tmp_path / "train.csv"))


@pytest.mark.parametrize(
    ("expected", "right", "wrong"),
    [
        (
            "1000",
            ["1,000", "$1000.0", "\uff11000", "1000."],
            ["1,0,0,0", "1000 cats", "-1000", "100"],
        ),
        ("1,000", ["1000"], ["1, 0"]),
        ("St. Mary's", ["st marys", "“St. Mary\u2019s”"], ["St. Mary", "not St. Mary's", "."]),
        ("1.5 m", ["1.5m"], ["15 m", "-1.5 m"]),
        ("a, 2; c", ["A,2.0,C"], ["c, 2, a", "a, 2"]),
        ("1, 23", ["1;23"], ["123", "12, 3"]),
        ("May 5, 1990", ["may 5 1990"], ["May 51990"]),
        ("C++", ["c++"], ["C", "C#"]),
        ("《红楼梦》", ["红楼梦。"], ["红楼"]),
        ("?", ["?"], ["!"]),
        ("132,133,134", ["132, 133, 134"], ["132, 134, 133"]),
        ("1e-05", ["0.00001", "**0.00001**."], ["1"]),
        ("-$5", ["\u22125", "$-5"], ["$5"]),
        ("温度-5℃", ["温度 -5°C"], ["温度5℃"]),
        ("1\u20132", ["1-2"], ["12"]),
        ("10²", ["10^2"], ["102"]),
        ("3 1/2", [], ["31/2"]),
    ],
)
def test_matching(expected, right, wrong):
    assert all(matches(given, expected) for given in [expected, *right])
    assert not any(matches(given, expected) for given in wrong)


def test_commands_are_read_as_models_write_them():
    for form in ("search a b", "Search: a b", 'search("a b")', "SEARCH[a b]", "search\na b"):
        assert parse(form) == ("search", "a b")
    assert parse("answer (a) and (b)") == ("answer", "(a) and (b)")
    assert parse("searching")[1] == parse("search")[1] == ""


def test_splitting_loses_nothing():
    rng = Random(0)
    for _ in range(200):
        text = "".join(rng.choices("aaaaab \n", k=rng.randrange(200)))
        parts = split_text(text, 20)
        assert max(map(len, parts)) <= 20 and "".join("".join(parts).split()) == "".join(
            text.split()
        )


def test_the_ranking_is_bm25():
    rng, vocabulary = Random(0), [f"w{n}" for n in range(40)]
    weights = [1 / (n + 1) for n in range(40)]
    texts = [rng.choices(vocabulary, weights, k=rng.randint(5, 35)) for _ in range(200)]
    pages = [index.Document(str(n), "", " ".join(text)) for n, text in enumerate(texts)]
    found, mean = index.Index(index.build(pages, 4000), 5), sum(map(len, texts)) / len(texts)

    def score(query, text):
        counts, norm = Counter(text), 1.2 * (0.25 + 0.75 * len(text) / mean)
        having = {word: sum(word in other for other in texts) for word in query}
        rarity = {w: math.log(1 + (len(texts) - n + 0.5) / (n + 0.5)) for w, n in having.items()}
        return sum(rarity[word] * counts[word] / (counts[word] + norm) for word in query)

    for query in (rng.sample(vocabulary, 3) for _ in range(5)):
        hits = asyncio.run(found.search(" ".join(query)))
        best = sorted((score(query, text) for text in texts), reverse=True)[:5]
        assert [score(query, texts[int(hit.address)]) for hit in hits] == pytest.approx(best)


def test_a_long_page_does_not_hide_the_others():
    pages = [index.Document("book", "", "Ada " * 5000), index.Document("note", "", "On Ada.")]
    hits = asyncio.run(index.Index(index.build(pages, 100), 5).search("ada"))
    assert [hit.address for hit in hits] == ["book", "note"]


def test_a_folder_is_searched_in_english_and_chinese(documents, tmp_path):
    actions = [
        "search who DESCRIBES ada",
        "visit in here/engine.TXT part 2",
        "search 长城在哪里",
        "visit in here/wall.html",
        "search title:( AND *",
        "visit ../test.jsonl",
        "visit in here/.secret.txt",
    ]
    found, page, chinese, wall, odd, *outside = (seen.text for seen in play(documents, *actions))
    assert found == "- engine <in here/engine.TXT> (part 2) Ada described the engines in 1843."
    assert page.endswith("1843.\n(Part 2 of 2.)")
    assert re.findall("^- (.*?) <(.*?)>", chinese, re.M) == [
        ("长城", "in here/wall.html"),
        ("北京", "7"),
    ]
    assert wall == "# 长城\n长城位于中国北方。x <in here/engine.TXT>"
    assert odd == "No results." and all("no such page" in text for text in outside)


def test_an_edited_file_is_another_run_and_another_protocol(documents, tmp_path):
    def score(out):
        chosen = {"search": documents, "agent.max_turns": 1, "eval.samples": 1}
        return harness.evaluate(model="nano", env="search", out=tmp_path / out, settings=chosen)

    assert "scored by normalised match" in score("first").report.read_text()
    write(tmp_path / "test.jsonl", [row | {"answer": "other"} for row in ROWS])
    with pytest.raises(HarnessError, match=r"inputs\.test"):
        score("first")
    with pytest.raises(HarnessError, match="questions="):
        harness.compare(tmp_path / "first", score("second").folder)
    (tmp_path / "documents" / "new.md").write_text("Zebras.")
    with pytest.raises(HarnessError, match=r"inputs\.documents"):
        score("second")
    assert "new.md" in play(documents, "search zebra")[0].text


def test_the_users_questions_conform_and_their_plans_hide_the_answer(documents, tmp_path):
    rows = [{"question": f"{n}?", "answer": "1843", "actions": ["search Ada"]} for n in range(9)]
    chosen = documents | {"train": write(tmp_path / "train.parquet", rows)}
    flags = [part for key, value in chosen.items() for part in ("--set", f"search.{key}={value}")]
    assert helpers.succeeded(helpers.harness("check", "search", *flags)).count("  ok  ") == 7
    env = make_environment("search", chosen)
    actions = env.reference_actions(env.tasks("train")[0])
    assert (actions, env.plan(actions)) == (("search Ada", "answer 1843"), ("search Ada",))


@pytest.mark.parametrize("env", ["search", "search_lite"])
@pytest.mark.parametrize("method", ["explorer_zero", "sft+explorer_guide"])
def test_self_play_is_refused_with_the_reason(env, method, tmp_path):
    result = helpers.harness("run", "--method", method, "--env", env, cwd=tmp_path)
    helpers.assert_refused(result, "has no world state")


def test_lite_conforms_and_a_reader_of_observations_alone_answers_all():
    assert helpers.succeeded(helpers.harness("check", "search_lite")).count("  ok  ") == 7

    async def solve(env, task):
        session = await env.open(task)
        *relations, name = session.opening.removeprefix("Question: Name ")[:-1].split(" of ")
        for relation in reversed(relations):
            hits = (await session.step(f"search {name}")).text
            page = (await session.step(f"visit {re.search(f'- {name} <(.*?)>', hits)[1]}")).text
            name = re.search(rf"Has {relation.removeprefix('the ')} (.*)\.", page)[1]
        return len(relations), (await session.step(f"answer {name}")).success

    env = SearchLite()
    for task in env.tasks("test"):
        assert asyncio.run(solve(env, task)) == (task.measures["hops"], True)
    assert Counter(task.measures["hops"] for task in env.tasks("test")) == dict.fromkeys(
        [1, 2, 3, 4], 50
    )


def test_lites_plans_hide_the_answer_and_its_splits_share_no_start():
    env = SearchLite()
    for task in env.tasks("train"):
        *_, ending = actions = env.reference_actions(task)
        assert ending.removeprefix("answer ") not in " ".join(env.plan(actions))
    starts = [{q.text.rpartition(" of ")[2] for q in env.questions(s).values()} for s in env.splits]
    assert len(set.union(*starts)) == sum(map(len, starts))
    loop, task = AgentLoop(env, Protocol()), subset(env.tasks("train"), 1)[0]
    script = env.script(task, Random(0), 0)
    assert asyncio.run(loop.perform(script.brief, map(Move, script.calls))).success


@pytest.mark.parametrize("method", ["zero_rl", "actguide", "sft_rl", "sft+actguide"])
def test_methods_train_on_lite_and_the_report_has_hops_and_turns(method, tmp_path):
    last = "actguide" if "actguide" in method else "zero_rl"
    small = {f"{last}.tasks_per_step": 8, "eval.curve_points": 0, "eval.samples": 2}
    small |= {"sft.demonstrations_per_step": 8} if "sft" in method else {}
    result = harness.run(
        method, env="search_lite", steps=2, eval_tasks=20, out=tmp_path, settings=small
    )
    assert result.metrics[-1]["grad_norm/solver"] > 0
    page = result.report.read_text()
    assert all(text in page for text in ("1 hop", "4 hops", "Success within a budget of turns"))
