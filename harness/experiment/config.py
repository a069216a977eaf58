"""A run's configuration: typed defaults, then the profile, then a file, then flags."""

from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from harness.core.errors import HarnessError, unknown
from harness.core.plugins import plugin_file, short_name
from harness.core.run_folder import RunFolder
from harness.core.settings import Settings
from harness.envs.base import Environment, environment_type
from harness.evaluation.protocol import EvalSettings
from harness.experiment.layers import Layer, merge, profile, read_file, validate
from harness.experiment.method import method_type
from harness.rollout.agent import AgentSettings
from harness.training.settings import LearnerSettings


class Config(Settings):
    method: str
    env: str
    profile: str
    model: str
    seed: int = Field(0, ge=0)
    steps: int = Field(ge=0)
    device: str = Field("cpu", pattern=r"^(cpu|cuda(:\d+)?)$")
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    agent: AgentSettings = AgentSettings()
    learner: LearnerSettings = LearnerSettings()
    eval: EvalSettings = EvalSettings()
    method_settings: dict[str, Any] = Field(default_factory=dict)
    env_settings: dict[str, Any] = Field(default_factory=dict)

    def environment(self) -> Environment:
        return make_environment(self.env, self.env_settings)


def make_environment(name: str, settings: Layer) -> Environment:
    kind = environment_type(name)
    return kind(validate(kind.settings_type, settings, short_name(name)))


def resolve(flags: Layer, file: Path | None = None) -> Config:
    chosen = merge(read_file(file) if file else {}, flags)
    _refuse_derived(chosen)
    if "method" not in chosen:
        raise HarnessError("Name a method, as in --method explorer_zero.")
    settings = merge(profile(chosen), chosen)
    method = method_type(str(settings["method"]))
    own = short_name(settings["method"])
    validated = validate(method.settings_type, settings.get(own, {}), own)
    config = _finish(settings | {"method_settings": validated.model_dump(mode="json")}, flags, own)
    if not method.trains:
        return config.model_copy(update={"steps": 0})
    if not config.steps:
        raise HarnessError("steps must be at least 1. To evaluate only, use --method base.")
    return config


def _finish(settings: Layer, flags: Layer, *used: str) -> Config:
    """Validate, with the environment's table. A file may hold tables for other plug-ins too."""
    env, own = environment_type(str(settings["env"])), short_name(settings["env"])
    installed = {
        entry.name
        for kind in ("methods", "environments")
        for entry in entry_points(group=f"harness.{kind}")
    }
    for name in sorted(flags.keys() & installed - {own, *used}):
        raise HarnessError(f"{name} is not part of this run, so its settings would do nothing.")
    for name in sorted(settings.keys() - {*Config.model_fields, *installed, own, *used}):
        raise unknown("setting", name, [*Config.model_fields, own, *used])
    env_settings = validate(env.settings_type, settings.get(own, {}), own)
    fields = {key: value for key, value in settings.items() if key in Config.model_fields}
    config = validate(Config, fields | {"env_settings": env_settings.model_dump(mode="json")})
    split = config.eval.split or env.splits.test
    if split not in env.splits:
        raise unknown("split", split, env.splits)
    return config.model_copy(update={"eval": config.eval.model_copy(update={"split": split})})


def _refuse_derived(layer: Layer) -> None:
    for key in layer.keys() & {"method_settings", "env_settings"}:
        raise HarnessError(f"Unknown setting {key!r}. Use the name, as in zero_rl.group_size.")


def resolve_evaluation(trained: RunFolder, flags: Layer) -> Config:
    """A finished run's own settings, for evaluating it again on the whole of a split."""
    _refuse_derived(flags)
    stored = validate(Config, trained.read_manifest().get("config"))
    if not trained.scores.exists():
        raise HarnessError(f"{trained.path} has not finished. Repeat its command to resume it.")
    if trained.base_scores.exists() and not trained.adapter.is_dir():
        raise HarnessError(f"{trained.path} holds no adapter to evaluate.")
    if plugin_file(stored.env) and not flags.get("env"):
        raise HarnessError(f"To run the code that this run names, pass --env {stored.env}.")
    for key in ("method", "model", "learner", "steps"):
        if flags.get(key) is not None:
            raise HarnessError(f"A run is evaluated with its own {key}.")
    inherited = stored.model_dump(exclude={"eval": {"split", "tasks"}})
    settings = merge(inherited | {short_name(stored.env): stored.env_settings}, flags)
    return _finish(settings | {"steps": 0}, flags, short_name(stored.env))


def environment_from(flags: Layer) -> Environment:
    """For commands that need no model."""
    name = str(flags.get("env") or profile({})["env"])
    for key in sorted(flags.keys() - {"env", short_name(name)}):
        raise unknown("table of settings", key, [short_name(name)])
    return make_environment(name, flags.get(short_name(name), {}))
