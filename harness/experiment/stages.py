"""From a name such as `sft+actguide:released` to the stages that it stands for."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from harness.core.errors import HarnessError, unknown
from harness.core.plugins import installed, load_plugin, short_name
from harness.core.settings import Settings
from harness.experiment.layers import Layer, merge, validate
from harness.experiment.method import Method, RolloutSettings, method_type


class Stage(Settings):
    method: str
    label: str
    share: float
    settings: dict[str, Any]

    @property
    def kind(self) -> type[Method]:
        return load_plugin("method", self.method, Method)

    def build(self) -> Method:
        return self.kind(validate(self.kind.settings_type, self.settings))


class _Named(NamedTuple):
    method: str
    variants: list[str]

    @property
    def label(self) -> str:
        return ":".join([short_name(self.method), *self.variants])


def method_label(spec: str) -> str:
    """What scores call it: without the paths of files."""
    return "+".join(named.label for named in _parse(spec))


def resolve_stages(spec: str, defaults: Layer, chosen: Layer) -> list[Stage]:
    """Each reads `[rollout]` and then its method's table, from the profile and then the user."""
    validate(RolloutSettings, chosen.get("rollout", {}), "rollout")
    return [_stage(named, defaults, chosen) for named in _expand(spec)]


def has_stages(spec: str, pattern: str) -> bool:
    """Such as `sft+*`. A name stands for that method's variants and subclasses too."""
    kinds, wanted = [method_type(named.method) for named in _expand(spec)], pattern.split("+")
    return len(kinds) == len(wanted) and all(
        name == "*" or issubclass(kind, method_type(name))
        for kind, name in zip(kinds, wanted, strict=True)
    )


def variant_settings(stages: Sequence[Stage]) -> list[str]:
    """Those that the stages' labels stand for."""
    variants = (
        stage.kind.variants[name] for stage in stages for name in stage.label.split(":")[1:]
    )
    return sorted({key for variant in variants for key in variant.settings})


def _parse(spec: str) -> Iterator[_Named]:
    for part in spec.split("+"):
        found = re.fullmatch(r"(.+\.py:\w+|live:\w+|[^:]+)((?::[^:]+)*)", part.strip())
        if not found:
            raise HarnessError(f"The method {spec!r} is not like NAME, NAME:VARIANT or A+B.")
        yield _Named(found[1], found[2].split(":")[1:])


def _expand(spec: str) -> Iterator[_Named]:
    for named in _parse(spec):
        kind = method_type(named.method)
        if issubclass(kind, Method):
            yield named
        elif named.variants:
            raise HarnessError(f"{named.method} has no variants.")
        else:
            yield from (inner for stage in kind.stages for inner in _expand(stage))


def _stage(named: _Named, defaults: Layer, chosen: Layer) -> Stage:
    kind: type[Method] = load_plugin("method", named.method, Method)
    table = short_name(named.method)
    own = chosen.get(table, {})
    if not isinstance(own, dict):
        raise HarnessError(f"{table} is a table of settings, as in --set {table}.KEY=VALUE.")
    for variant in named.variants:
        if variant not in kind.variants:
            raise unknown(f"variant of {table}", variant, kind.variants)
        preset = kind.variants[variant].settings
        # Otherwise scores would stand under the name of an ablation that did not run.
        for key in (key for key in preset if own.get(key, preset[key]) != preset[key]):
            raise HarnessError(f"{table}:{variant} fixes {table}.{key} at {preset[key]!r}.")
        own = own | preset
    shared = merge(_of_profile(kind, defaults), _rollouts(kind, chosen))
    settings = validate(kind.settings_type, merge(shared, own), table)
    values = settings.model_dump(mode="json")
    return Stage(method=named.method, label=named.label, share=kind.share, settings=values)


def _rollouts(kind: type[Method], layer: Layer) -> dict[str, Any]:
    shared = {kind.rollout_names.get(k, k): v for k, v in layer.get("rollout", {}).items()}
    return {key: value for key, value in shared.items() if key in kind.settings_type.model_fields}


def _of_profile(kind: type[Method], defaults: Layer) -> dict[str, Any]:
    """A subclass gets what its parent does, but for the defaults that it changes."""
    values = _rollouts(kind, defaults)
    for name in filter(installed("method").names.__contains__, defaults):
        values |= defaults[name] if issubclass(kind, method_type(name)) else {}
    lineage = [
        base.model_fields for base in kind.settings_type.__mro__ if issubclass(base, Settings)
    ]
    return {
        key: value
        for key, value in values.items()
        if len({repr(fields[key].default) for fields in lineage if key in fields}) == 1
    }
