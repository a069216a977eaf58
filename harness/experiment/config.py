"""A run's configuration: typed defaults, then the profile, the protocol, a file, and flags."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from harness.core.credentials import is_secret
from harness.core.errors import HarnessError, misspelling, unknown
from harness.core.plugins import installed, plugin_file, short_name
from harness.core.run_folder import RunFolder
from harness.core.settings import Settings
from harness.core.stored_run import flatten
from harness.envs.base import Environment, environment_type
from harness.evaluation.protocol import EvalSettings
from harness.experiment.budget import BudgetSettings
from harness.experiment.layers import Layer, given, merge, profile, read_file, validate
from harness.experiment.method import RolloutSettings
from harness.experiment.protocol_files import (
    HELD,
    departures,
    profile_for,
    stored_protocol,
    under_protocol,
    with_listing_settled,
)
from harness.experiment.provenance import set_flags
from harness.experiment.stages import Stage, has_stages, resolve_stages
from harness.experiment.start import Start, find_start, finished_adapter
from harness.models.locate import NANO
from harness.remote.settings import EndpointSettings
from harness.rollout.protocol import AgentSettings, PromptSettings, Protocol
from harness.sampling.base import Sampling
from harness.sampling.settings import SamplerSettings
from harness.training.settings import LearnerSettings

DERIVED = ("stages", "env_settings", "protocol_changed", "chosen")


class DataSettings(Settings):
    actions: Path | None = Field(None, description="Reference actions, as JSON Lines.")
    demonstrations: Path | None = Field(None, description="Chat transcripts, as JSON Lines.")
    only_listed_tasks: bool = Field(False, description="Train only on tasks that have actions.")

    @property
    def files(self) -> list[Path]:
        return [path.expanduser() for path in (self.actions, self.demonstrations) if path]


class Config(Settings):
    method: str = Field(description="NAME, NAME:VARIANT, FILE.py:ClassName, or stages as A+B.")
    env: str = Field(description="NAME or FILE.py:ClassName. The profile has a default.")
    profile: str = Field(description="The defaults to start from: `cpu` unless given.")
    model: str = Field(
        description="`nano`, a folder, or a name on the Hugging Face Hub. It needs a chat template "
        "and safetensors weights; its own code is never run."
    )
    protocol: str = Field(
        NANO,
        description="A preset or FILE.toml. A model that is not a `nano` gets `default`.",
    )
    start_from: Path | None = Field(None, description="A run or an adapter, to train further.")
    seed: int = Field(0, ge=0, lt=2**63, description="Of training and of evaluation.")
    steps: int | None = Field(  # checkpoints sort by six digits
        None, ge=0, le=999_999, description="Optimizer steps, over all stages."
    )
    budget: BudgetSettings = BudgetSettings()
    stage_shares: list[Annotated[float, Field(gt=0, le=1e9)]] | None = Field(
        None, description="Of the budget. Unset: equal, but `sft` gets a quarter as much."
    )
    device: str = Field("cpu", pattern=r"^(cpu|cuda(:\d+)?)$", description="`cpu` or `cuda`.")
    ranks: int = Field(1, ge=1, le=16, description="Learners to start, unless under torchrun.")
    dtype: Literal["auto", "float32", "bfloat16"] = Field(
        "auto",
        description="`auto` is bfloat16 on a GPU, and for bfloat16 weights on a CPU that has "
        "instructions for them.",
    )
    rollout: RolloutSettings = RolloutSettings()
    agent: AgentSettings = AgentSettings()
    prompts: PromptSettings = PromptSettings()
    learner: LearnerSettings = LearnerSettings()
    sampler: SamplerSettings = SamplerSettings()
    eval: EvalSettings = EvalSettings()
    data: DataSettings = DataSettings()
    endpoint: EndpointSettings = EndpointSettings()
    stages: list[Stage] = Field(default_factory=list)
    env_settings: dict[str, Any] = Field(default_factory=dict)
    protocol_changed: bool = False
    chosen: dict[str, Any] = Field(default_factory=dict, exclude=True)
    """The settings that the user gave, which resolve to this again."""

    def environment(self) -> Environment:
        return make_environment(self.env, self.env_settings)

    def resolved_protocol(self) -> Protocol:
        sampling = Sampling(**self.eval.model_dump(include=HELD["eval"]))
        name = Path(self.protocol).name
        return Protocol(self.agent, self.prompts, sampling, name, self.protocol_changed)

    def start(self) -> Start | None:
        return find_start(self.start_from.expanduser(), self.learner) if self.start_from else None


def make_environment(name: str, settings: Layer) -> Environment:
    kind = environment_type(name)
    return kind(validate(kind.settings_type, settings, short_name(name)))


def resolve(flags: Layer, file: Path | Layer | None = None) -> Config:
    chosen = merge(read_file(file) if isinstance(file, Path) else file or {}, flags)
    _refuse_derived(chosen)
    if "method" not in chosen:
        hint = misspelling(["method"], chosen.keys() - Config.model_fields.keys())
        raise HarnessError(f"Name a method, as in --method explorer_zero.{hint}")
    defaults = profile_for(chosen | {"stages": partial(has_stages, str(chosen["method"]))})
    if validate(BudgetSettings, chosen.get("budget", {}), "budget") != BudgetSettings():
        del defaults["steps"]
    if validate(EndpointSettings, chosen.get("endpoint", {}), "endpoint").url:
        del defaults["agent"]  # the profile's limits are for a model that runs here
        if "model" not in chosen:
            raise HarnessError("Name the endpoint's model with --model.")
    learner = validate(LearnerSettings, chosen.get("learner", {}), "learner")
    if "learning_rate" in learner.model_fields_set:  # or the profile's would keep it from sft
        defaults["learner"].pop("imitation_learning_rate", None)
    defaults = under_protocol(defaults, chosen)
    stages = resolve_stages(str(chosen["method"]), defaults, chosen)
    config = _finish(defaults, chosen, flags, stages)
    if config.endpoint.url and (stages or config.start_from):
        raise HarnessError("An endpoint cannot be trained or given an adapter.")
    if not stages:
        return config.model_copy(update={"steps": 0})
    if config.steps is None and config.budget == BudgetSettings():
        raise HarnessError("Without steps, a run needs budget.tokens or budget.seconds.")
    if config.steps == 0:
        raise HarnessError("steps must be at least 1. To evaluate only, use --method base.")
    if config.data.only_listed_tasks and not config.data.files:
        raise HarnessError("data.only_listed_tasks needs data.actions or data.demonstrations.")
    shares = config.stage_shares or [stage.share for stage in stages]
    if len(shares) != len(stages):
        raise HarnessError(f"stage_shares needs {len(stages)} numbers, one for each stage.")
    shared = [s.model_copy(update={"share": n}) for s, n in zip(stages, shares, strict=True)]
    return config.model_copy(update={"stages": shared})


def resolve_trained(trained: RunFolder, flags: Layer) -> Config:
    """A finished run's own settings, for playing its final policy again."""
    _refuse_derived(flags)
    if trained.actions.exists():
        raise HarnessError(f"{trained.path} holds collected data, not a run.")
    stored = stored_config(trained)
    has_adapter = finished_adapter(trained).is_dir()
    if stored.endpoint.url:  # or a stranger's folder could choose where the key is sent
        raise HarnessError(f"{trained.path} scored an endpoint. Name it with --endpoint.")
    if trained.base_scores.exists() and not has_adapter:
        raise HarnessError(f"{trained.path} holds no adapter to evaluate.")
    if plugin_file(stored.env) and not flags.get("env"):
        raise HarnessError(f"To run the code that this run names, pass --env {stored.env}.")
    for key in ("method", "model", "learner", "steps", "start_from", "endpoint"):
        if flags.get(key):
            raise HarnessError(f"A run is evaluated with its own {key}.")
    kept = stored.model_dump(
        include={"env", "profile", "model", "seed", "device", "dtype", "ranks"}
    )
    kept |= stored.model_dump(
        include={"agent", "learner", "eval"},
        exclude=HELD | {"eval": {"split", "tasks", *HELD["eval"]}},
    )
    # Not its servers, or a stranger's folder could choose where prompts and a key are sent.
    kept["sampler"] = stored.sampler.model_dump(exclude={"urls", "replicas"})
    kept |= {"method": "base", "steps": 0, "start_from": trained.path if has_adapter else None}
    defaults, held = stored_protocol(stored.model_dump(), flags)
    if flags.get("protocol") and "samples" in defaults.get("eval", {}):
        del kept["eval"]["samples"]
    chosen = merge(merge(given(kept) | _environment_table(stored, flags), held), flags)
    return _finish(defaults, chosen, flags, [])


def environment_from(flags: Layer, *, for_nano: bool = False) -> Environment:
    """For commands that need no model: as a run would have it, or as its `nano` was made on."""
    name = str(flags.get("env") or profile({})["env"])
    for key in sorted(flags.keys() - {"env", short_name(name)}):
        raise unknown("table of settings", key, [short_name(name)])
    defaults, recipe = profile({"env": name}), environment_type(name).nano
    if for_nano:
        defaults = {recipe.env: recipe.settings}
    return make_environment(name, merge(defaults, flags).get(short_name(name), {}))


def _finish(defaults: Layer, chosen: Layer, flags: Layer, stages: Sequence[Stage]) -> Config:
    """Validate, with the environment's table. A file may hold tables for other plug-ins too."""
    settings = merge(defaults, chosen)
    defaults, settings = (
        with_listing_settled(s, str(settings["env"])) for s in (defaults, settings)
    )
    env, own = environment_type(str(settings["env"])), short_name(settings["env"])
    used = {own, *(short_name(stage.method) for stage in stages)}
    plugins = installed("method").names | installed("environment").names
    for name in sorted(flags.keys() & plugins - used):
        raise HarnessError(
            f"{name} is not part of this run, so its settings would do nothing. "
            f"Its parts are: {', '.join(sorted(used))}."
        )
    for name in sorted(settings.keys() - {*Config.model_fields, *plugins, *used}):
        tables = {short_name(stage.method): stage.kind.settings_type for stage in stages}
        raise _unknown_setting(name, tables | {own: env.settings_type})
    env_settings = validate(env.settings_type, settings.get(own, {}), own)
    fields = {key: value for key, value in settings.items() if key in Config.model_fields}
    fields["env_settings"] = env_settings.model_dump(mode="json")
    fields["chosen"] = {k: v for k, v in chosen.items() if k in Config.model_fields or k in used}
    config = validate(Config, fields | {"stages": stages})
    _refuse_secrets({key: value for key, value in config.chosen.items() if key != "prompts"})
    if config.agent.admissible and not env.lists_commands:
        raise HarnessError(f"agent.admissible is set, but {own} cannot list its commands.")
    for contradiction in config.resolved_protocol().contradictions():
        raise HarnessError(f"{contradiction}.")
    changed = config.protocol_changed or any(departures(settings, defaults).values())
    split = config.eval.split or env.splits.test
    if split not in env.all_splits():
        raise unknown("split", split, env.all_splits())
    scoring = config.eval.model_copy(update={"split": split})
    return config.model_copy(update={"eval": scoring, "protocol_changed": changed})


def _unknown_setting(name: str, plugins: Mapping[str, type[Settings]]) -> HarnessError:
    """It may be spelt well, and only lack its table."""
    own = {key: field.default for key, field in Config.model_fields.items() if key not in DERIVED}
    tables = {key: type(value) for key, value in own.items() if isinstance(value, Settings)}
    homes = [table for table, kind in {**plugins, **tables}.items() if name in kind.model_fields]
    if homes:
        return HarnessError(f"Unknown setting {name!r}. Did you mean '{homes[0]}.{name}'?")
    return unknown("setting", name, [*own, *plugins])


def _refuse_secrets(chosen: Layer) -> None:
    for key, value in flatten(chosen).items():
        if is_secret(key, value):
            raise HarnessError(
                f"Settings are stored and published, so {key} may hold no key or password. Put a "
                "key in its environment variable, and a download's password in ~/.netrc."
            )


def stored_config(trained: RunFolder) -> Config:
    settings = trained.read_manifest()["config"]
    try:
        return validate(Config, settings)
    except HarnessError as error:
        raise HarnessError(f"Cannot use the settings in {trained.manifest}: {error}") from None


def _environment_table(stored: Config, flags: Layer) -> dict[str, Any]:
    """The folder may be a stranger's, so it sets no other table, and nothing that needs consent."""
    name = str(flags.get("env") or stored.env)
    kind, table = environment_type(name), short_name(name)
    if table != short_name(stored.env):
        return {}
    restated = flags[table] if isinstance(flags.get(table), dict) else {}
    defaults = kind.settings_type.model_construct().model_dump(mode="json", warnings=False)
    kept = dict(stored.env_settings)
    asked = {key: kept.pop(key) for key in kind.needs_consent if key in kept}
    if wanted := {k: v for k, v in asked.items() if v != defaults.get(k) and k not in restated}:
        raise HarnessError(
            f"This run had settings that you must choose yourself: {set_flags({table: wanted})}"
        )
    return {table: kept}


def _refuse_derived(layer: Layer) -> None:
    for key in layer.keys() & DERIVED:
        raise HarnessError(f"Unknown setting {key!r}. Use the name, as in zero_rl.group_size.")
