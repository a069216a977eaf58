"""From run folders, sweeps, leaderboards and score files to methods that may be compared."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from harness.core.errors import HarnessError
from harness.core.run_folder import RunFolder
from harness.core.seeds import digest
from harness.core.stored_run import StoredRun
from harness.evaluation.score_file import read_scores
from harness.evaluation.scores import BASE, Scores, join_seeds, require_comparable
from harness.evaluation.settings import differing_settings


class Entry(NamedTuple):
    """One method under one configuration, over all its seeds."""

    scores: Scores
    runs: Sequence[StoredRun]
    """One a seed. There are none for a bare score file, or for a base scored beside a run."""


@dataclass(frozen=True)
class Board:
    """Methods that were scored on the same tasks, with one model and protocol."""

    env: str
    split: str
    model: str
    weights: str
    protocol: str
    entries: Mapping[str, Entry]
    """By method: the base first, then in the order given."""

    @property
    def protocol_name(self) -> str:
        """Equal protocols may have several."""
        names = {entry.scores.protocol_name for entry in self.entries.values()}
        return " = ".join(sorted(names - {""}))

    @property
    def unrecorded(self) -> list[str]:
        """The methods that are only taken to share the protocol."""
        return [
            n for n, entry in self.entries.items() if self.protocol and not entry.scores.protocol
        ]


class Results(NamedTuple):
    boards: Sequence[Board]
    unfinished: Sequence[Path]
    """Runs inside a source that have no scores yet."""


class _Place(NamedTuple):
    env: str
    split: str
    model: str
    weights: str
    protocol: str


class _Part(NamedTuple):
    scores: Scores
    run: StoredRun | None


def read_results(sources: Sequence[Path], *, with_base: bool = True) -> Results:
    """`with_base` adds the base model's scores that each run took before it trained."""
    places: defaultdict[_Place, list[_Part]] = defaultdict(list)
    found = find_results(sources)
    for run, weights in zip(found.runs, _models(found.runs), strict=True):
        parts = [_Part(scores, run) for scores in read_scores(run.folder.scores)]
        if with_base and run.folder.base_scores.exists():
            parts += [_Part(scores, None) for scores in read_scores(run.folder.base_scores)]
        for part in parts:
            places[_place(part.scores, weights)].append(part)
    loose = [scores for path in found.files for scores in read_scores(path)]
    for scores in sorted(loose, key=lambda scores: (not scores.protocol, not scores.model)):
        # What a file leaves unsaid is taken from the only place that fits what it does say.
        own = _place(scores, "")
        fits = [p for p in places if all(a in ("", b) for a, b in zip(own, p, strict=True))]
        places[fits[0] if len(fits) == 1 else own].append(_Part(scores, None))
    boards = [Board(*place, _entries(parts)) for place, parts in sorted(places.items())]
    return Results(boards, found.unfinished)


def _models(runs: Sequence[StoredRun]) -> list[str]:
    """The hash of each one's weights, or of its whole model where the same weights made several."""
    hashes = [run.manifest["hashes"] for run in runs]
    models = [(own.get("model", ""), own.get("model_files")) for own in hashes]
    counts = Counter(weights for weights, files in set(models) if files)
    return [digest(model) if counts[model[0]] > 1 else model[0] for model in models]


class Found(NamedTuple):
    runs: list[StoredRun]
    files: list[Path]
    unfinished: list[Path]


def find_results(sources: Sequence[Path]) -> Found:
    found = Found([], [], [])
    for source in (source.expanduser() for source in sources):
        if not source.exists():
            raise HarnessError(f"There is no file or folder {source}.")
        before = len(found.runs) + len(found.files)
        for folder in _leaves(source) if source.is_dir() else ():
            if not folder.scores.exists():
                found.unfinished.append(folder.path)
            elif folder.manifest.exists():
                found.runs.append(StoredRun(folder))
            else:
                found.files.append(folder.scores)
        if not source.is_dir():
            found.files.append(source)
        elif before == len(found.runs) + len(found.files):
            raise HarnessError(f"{source} holds no finished run and no scores.csv.")
    return found


def _leaves(path: Path) -> Iterator[RunFolder]:
    folder = RunFolder(path)
    if folder.scores.exists() or folder.manifest.exists():
        yield from [] if folder.actions.exists() else [folder]
        return
    for child in sorted(path.iterdir()):
        loops_back = child.is_symlink() and path.resolve().is_relative_to(child.resolve())
        if child.is_dir() and not child.name.startswith(".") and not loops_back:
            yield from _leaves(child)


def _place(scores: Scores, weights: str) -> _Place:
    return _Place(scores.env, scores.split, scores.model, weights, scores.protocol)


def _entries(parts: Sequence[_Part]) -> dict[str, Entry]:
    methods: defaultdict[str, list[_Part]] = defaultdict(list)
    for part in sorted(parts, key=lambda part: part.scores.method != BASE):
        require_comparable(parts[0].scores, part.scores)
        methods[part.scores.method].append(part)
    return {
        name: _entry(name, alike)
        for method, same_name in methods.items()
        for name, alike in _by_configuration(method, same_name).items()
    }


def _by_configuration(method: str, parts: Sequence[_Part]) -> dict[str, list[_Part]]:
    """Runs with other settings are not further seeds: they are named for what differs."""
    runs = [part.run for part in parts if part.run]
    keys = [] if method == BASE else differing_settings(runs)
    named: defaultdict[str, list[_Part]] = defaultdict(list)
    for part in parts:
        told = [f"{key}={part.run.recipe[key]}" for key in keys] if part.run else []
        named[f"{method} ({', '.join(told)})" if told else method].append(part)
    return named


def _entry(name: str, parts: Sequence[_Part]) -> Entry:
    scores = join_seeds([replace(part.scores, method=name) for part in parts])
    runs = {part.scores.seeds[0]: part.run for part in reversed(parts) if part.run}
    return Entry(scores, [runs[seed] for seed in scores.seeds if seed in runs])
