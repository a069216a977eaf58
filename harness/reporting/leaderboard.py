"""A folder of compact runs, and the tables made from them."""

import gzip
import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from filelock import FileLock

from harness.core.errors import HarnessError
from harness.core.files import atomic, cache_folder, file_name, scratch, write_text
from harness.core.run_folder import RunFolder
from harness.core.seeds import digest
from harness.core.stored_run import Cost, StoredRun, identity
from harness.evaluation.results import Board, Entry, find_results, read_results
from harness.evaluation.retention import add_retention, read_retention
from harness.evaluation.score_file import read_scores
from harness.evaluation.statistics import FEW_SEEDS, rate, two_seeds
from harness.reporting import published
from harness.reporting.paths import portable
from harness.reporting.table import Column, Table, interval, markdown_text

_MARK = "<!-- Written by `harness leaderboard`. -->"
_GROUPS = "solver_groups"
"""Outcomes alone, from which a report measures collapse."""
_TEXT_COLUMNS = ("Method", "Seeds", "Code", "Configuration")
_LEGEND = (
    "Success is the mean ± standard deviation over sample passes. The interval covers tasks and, "
    f"with three or more, training seeds. {FEW_SEEDS} Cost is that of training, as a mean over "
    "seeds. Code is the harness's commit, and Configuration leads to the first seed's manifest."
)


def update_leaderboard(sources: Sequence[Path], out: Path, *, replace: bool = False) -> Path:
    """Add any runs, and write the tables. A run that is refused changes nothing."""
    page, store = out / "README.md", out / "runs"
    if page.exists() and not page.read_bytes().startswith(_MARK.encode()):
        raise HarnessError(f"{page} is not a leaderboard's. Choose another --out.")
    found = find_results(sources)
    for path in found.files:
        raise HarnessError(f"{path} has no manifest, and a leaderboard needs a run's provenance.")
    lock = FileLock(cache_folder() / f"leaderboard-{digest(str(out.resolve()))[:12]}.lock")
    with lock, scratch() as staging:
        old = _copies(store)
        known = {run.folder.path.resolve() for run in old}
        added = [run for run in found.runs if run.folder.path.resolve() not in known]
        new = [_compact(run, staging / str(n)) for n, run in enumerate(added)]
        outdated = set(map(_subject, new)) if replace else set()
        dropped = [run for run in old if outdated and _subject(run) in outdated]
        places = {run.folder.path: run for run in old if run not in dropped}
        for run in new:
            earlier = places.setdefault(store / _place(run), run)
            if _unpacked(earlier) != _unpacked(run):
                raise HarnessError(
                    f"{store / _place(run)} has other scores for the same settings and seed. "
                    "To drop the method's earlier runs, add --replace."
                )
        if not places:
            raise HarnessError(f"{out} holds no runs yet. Name some to add.")
        written = [path for path, run in places.items() if run in new]
        for path in (*written, *(run.folder.path for run in dropped)):
            _require_own(path, store)
        text = _page(read_results([places[path].folder.path for path in sorted(places)]).boards)

        for path in written:
            with atomic(path) as made:
                shutil.copytree(places[path].folder.path, made)
                if path.exists():
                    shutil.rmtree(path)
        for run in new:  # it may have been measured since the run was added
            for ability, outcomes in read_retention(run.folder).items():
                add_retention(RunFolder(store / _place(run)), ability, outcomes)
        for run in (run for run in dropped if run.folder.path not in places):
            shutil.rmtree(run.folder.path)
        write_text(page, text)
    return page


def _copies(store: Path) -> list[StoredRun]:
    """Real runs may lie beside them, as under `--out .`; those keep their scores uncompressed."""
    folders = (RunFolder(path.parent) for path in sorted(store.glob("*/*/scores.csv.gz")))
    return [StoredRun(folder) for folder in folders if folder.manifest.exists()]


def _require_own(path: Path, store: Path) -> None:
    """That nothing is there but what a leaderboard wrote."""
    if not path.exists():
        return
    copy = RunFolder(path, compressed=True)
    own = {copy.manifest, copy.metrics, copy.scores, copy.base_scores, copy.retention}
    own |= {copy.episodes, copy.records(_GROUPS, "all")}
    others = sorted(set(path.rglob("*")) - own)
    if others or path.is_symlink() or path != store / _place(StoredRun(copy)):
        raise HarnessError(
            f"A leaderboard did not write {[*others, path][0]}, so it will not remove it. "
            "Move it, or choose another --out."
        )


def _compact(run: StoredRun, path: Path) -> StoredRun:
    """Without weights, transcripts or this machine's paths."""
    source, folder = run.folder, RunFolder(path, compressed=True)
    manifest = portable(run.manifest)
    if manifest.get("confidential"):  # a protocol's words may quote it; their hash stays
        manifest["config"].pop("prompts", None)
    write_text(folder.manifest, json.dumps(manifest, indent=2) + "\n")
    if run.metrics:
        write_text(folder.metrics, "".join(json.dumps(row) + "\n" for row in run.metrics))
    steps = source.record_labels(_GROUPS)
    if groups := [group for step in steps for group in source.each_record(_GROUPS, step)]:
        folder.write_records(_GROUPS, "all", groups)
    for ability, outcomes in read_retention(source).items():
        add_retention(folder, ability, outcomes)
    for scores, copy in [(source.scores, folder.scores), (source.base_scores, folder.base_scores)]:
        if scores.exists():
            read_scores(scores)  # so that an error names the user's file
            content = scores.read_bytes()
            copy.write_bytes(content if scores.suffix == ".gz" else gzip.compress(content, mtime=0))
    return StoredRun(RunFolder(path))


def _unpacked(run: StoredRun) -> list[bytes]:
    return gzip.decompress(run.folder.scores.read_bytes()).splitlines()


def _subject(run: StoredRun) -> tuple[object, ...]:
    """A row of one table, at one number of samples."""
    scores = read_scores(run.folder.scores)[0]
    table = scores.env, scores.split, scores.model, run.manifest["hashes"].get("model")
    return run.manifest["label"], *table, scores.protocol, scores.success.shape[1:]


def _place(run: StoredRun) -> Path:
    config = run.manifest["config"]
    name = f"{run.manifest['label']}-seed{config['seed']}-{identity(run.manifest)}"
    return Path(file_name(config["env"]), file_name(name))


def _page(boards: Sequence[Board]) -> str:
    parts = [_MARK, "# Leaderboards", _LEGEND]
    for env in sorted({board.env for board in boards}):
        for board in (board for board in boards if board.env == env):
            parts += _section(board)
        if figures := published.published(env):
            table = published.published_table(figures).markdown()
            parts += [f"## Published on {markdown_text(env)}", published.NOTE, table]
    return "\n\n".join(parts) + "\n"


def _section(board: Board) -> list[str]:
    entries = sorted(
        board.entries.values(), key=lambda e: (-e.scores.success.mean(), e.scores.method)
    )
    # The base has no run of its own: the others scored it before they trained.
    scored_base = [run for e in entries for run in e.runs if run.folder.base_scores.exists()]
    makers = [entry.runs or scored_base for entry in entries]
    rows = [_row(*pair) for pair in zip(entries, makers, strict=True)]
    columns = [Column(title, title not in _TEXT_COLUMNS) for title in rows[0]]
    links = {
        (row, len(columns) - 1): f"runs/{_place(runs[0]).as_posix()}/manifest.json"
        for row, runs in enumerate(makers)
    }
    weights = f"Weights {board.weights[:12]}. " if board.weights else ""
    protocol = ", ".join(filter(None, [board.protocol_name, board.protocol]))
    parts = [
        f"## {markdown_text(f'{board.env} {board.split}: {board.model}')}",
        markdown_text(f"{weights}Protocol: {protocol}."),
        Table(columns, [list(row.values()) for row in rows], links=links).markdown(),
        *filter(None, [markdown_text(two_seeds(entry.scores for entry in entries))]),
    ]
    commands = [line for entry in entries for run in entry.runs[:1] for line in run.commands]
    if not commands:
        return parts
    return [
        *parts,
        "These commands make the first seed of each:",
        "\n".join(f"    {line}" for command in commands for line in command.splitlines()),
    ]


def _row(entry: Entry, makers: Sequence[StoredRun]) -> dict[str, str]:
    scores, success = entry.scores, rate(entry.scores)
    whole, partial = scores.whole_scenarios(), scores.partial_credit()
    cost = Cost(*map(fmean, zip(*(run.cost for run in entry.runs), strict=True)))
    return {
        "Method": scores.method,
        "TGC (%)" if whole else "Success (%)": str(success),
        "95% interval": interval(success),
        **({"SGC (%)": str(rate(whole))} if whole else {}),
        **({"Score": str(rate(partial))} if partial else {}),
        "Seeds": ", ".join(scores.seeds),
        "Steps": f"{cost.steps:,.0f}",
        "Tokens": f"{cost.sampled_tokens + cost.demonstration_tokens:,.0f}",
        "Seconds": f"{cost.seconds:,.0f}",
        "Code": ", ".join(sorted({run.code for run in makers})),
        "Configuration": identity(makers[0].manifest),
    }
