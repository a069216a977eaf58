"""What `harness collapse` prints."""

from collections.abc import Iterator
from typing import Any

from harness.evaluation.collapse import Forecast
from harness.evaluation.collapse_check import CollapseCheck, Observed, Prediction
from harness.evaluation.collapse_intervals import Interval


def as_json(result: Forecast | CollapseCheck) -> dict[str, Any]:
    """For a run, `binary` is the predicted collapse."""
    if isinstance(result, Forecast):
        return result._asdict()
    return {"binary": result.predictions[0].predicted.value, **_plain(result)}


def as_text(result: Forecast | CollapseCheck) -> str:
    return "\n".join(_forecast(result) if isinstance(result, Forecast) else _check(result))


def _forecast(result: Forecast) -> Iterator[str]:
    def needed(size: int | None) -> str:
        under = f"under {result.target:g}"
        return f"{under} from a group of {size:,}" if size else f"never {under}"

    yield f"The chance that {result.group_size} rollouts get equal rewards, at p = {result.p:g}"
    yield f"  binary              {result.binary:<9.4g} {needed(result.group_size_needed)}"
    if result.subtask is not None:
        size = result.subtask_group_size_needed
        yield f"  subtask             {result.subtask:<9.4g} {needed(size)}"
        yield f"  subtask, all fail   {result.subtask_given_all_fail:.4g}"


def _check(check: CollapseCheck) -> Iterator[str]:
    sizes = " or ".join(map(str, check.stored_sizes))
    yield (
        f"{check.groups:,} groups of {sizes} unguided solver rollouts, of which "
        f"{check.success:.1%} succeed. Intervals are 95%."
    )
    yield f"\nCollapse of {check.group_size} rollouts, predicted from the rest of their group"
    yield f"  {'rewards':18}{'groups':>7}  {'predicted':21}{'observed':21}observed - predicted"
    for row in check.predictions:
        figures = f"{_share(row.predicted):21}{_share(row.observed):21}{_change(row.difference)}"
        yield f"{_case(row)}  {figures}  {'agrees' if row.agrees else 'DISAGREES'}"
    yield f"  Were all tasks equally hard, binary would be {check.from_mean_success:.2f}."
    yield f"\nCollapse of whole groups of {sizes}"
    for whole in check.observed:
        yield f"{_case(whole)}  {_share(whole.collapsed)}"
    if check.subtask_effects:
        yield "\nSubtask minus binary rewards, on the same whole groups"
    for effect in check.subtask_effects:
        name = "all fail" if effect.given_all_fail else "overall"
        yield f"  {name:18}{effect.groups:7,}  {_change(effect.difference)}  {effect.verdict}"


def _case(row: Prediction | Observed) -> str:
    name = f"{row.rewards}, all fail" if row.given_all_fail else row.rewards
    return f"  {name:18}{row.groups:7,}"


def _share(interval: Interval) -> str:
    return "{:.2f} ({:.2f} to {:.2f})".format(*interval)


def _change(interval: Interval) -> str:
    return "{:+.2f} ({:+.2f} to {:+.2f})".format(*interval)


def _plain(value: Any) -> Any:
    """Named tuples as objects: `json` would write them as arrays."""
    if hasattr(value, "_asdict"):
        return {name: _plain(field) for name, field in value._asdict().items()}
    return list(map(_plain, value)) if isinstance(value, list) else value
