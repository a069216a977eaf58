"""The settings in which stored runs differ."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from harness.core.stored_run import StoredRun
from harness.evaluation.scores import BASE

type Differences = dict[str, tuple[object, object]]

_OF_STAGE = re.compile(r"stages\.\d+\.settings\.(.+)")
_SYNONYMS = {"solver_tasks": "tasks_per_step"}
_SAID_BY_NAME = re.compile(r"(origin|stages|stage_shares|hashes\.code)\b.*")


def differing_settings(runs: Sequence[StoredRun]) -> list[str]:
    """Among those that all the runs record."""
    return _differing([run.recipe for run in runs])


def other_differences(ours: Sequence[StoredRun], theirs: Sequence[StoredRun]) -> Differences:
    """All that two methods' runs differ in but their names do not say."""
    runs = [*ours[:1], *theirs[:1]]
    if len(runs) < 2:
        return {}
    first, second = (run.recipe for run in runs)
    if runs[0].manifest["label"] != runs[1].manifest["label"]:
        if any(run.manifest["label"] == BASE for run in runs):
            return {}  # an untrained model used none of them
        named = {key for run in runs for key in run.variant_settings}
        first, second = ({k: v for k, v in _by_name(r).items() if k not in named} for r in runs)
    return {key: (first[key], second[key]) for key in _differing([first, second])}


def in_words(differences: Differences) -> str:
    return ", ".join(f"{key} ({a} against {b})" for key, (a, b) in differences.items())


def _differing(recipes: Sequence[Mapping[str, object]]) -> list[str]:
    shared = [key for key in recipes[0] if all(key in r for r in recipes)] if recipes else []
    return [key for key in shared if any(other[key] != recipes[0][key] for other in recipes)]


def _by_name(run: StoredRun) -> dict[str, object]:
    """With its stages' settings under their bare names, as two methods' stages need not line up."""
    values: defaultdict[str, list[object]] = defaultdict(list)
    for key, value in run.recipe.items():
        if own := _OF_STAGE.fullmatch(key):
            name = _SYNONYMS.get(own[1], own[1])
            values[name] += [value] * (value not in values[name])
        elif not _SAID_BY_NAME.fullmatch(key):
            values[key] = [value]
    shares = [stage["share"] for stage in run.manifest["config"].get("stages", [])]
    if len(shares) > 1:
        values["stage_shares"] = [round(share / sum(shares), 3) for share in shares]
    return {key: found[0] if len(found) == 1 else found for key, found in values.items()}
