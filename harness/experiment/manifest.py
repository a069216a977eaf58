"""What a run is: all that decides its result."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from harness.core.errors import HarnessError
from harness.core.plugins import code_hash, short_name
from harness.core.rows import require_readable
from harness.core.run_folder import FORMAT_VERSION, RunFolder
from harness.core.seeds import digest, file_hash
from harness.core.types import Task
from harness.envs.base import Environment, environment_type
from harness.envs.requirements import refuse, task_flaw, tool_flaw
from harness.experiment.claim import other_code, other_settings
from harness.experiment.config import Config
from harness.experiment.nano import ensure_nano, locate_model
from harness.experiment.provenance import command_line, versions
from harness.experiment.stages import method_label, variant_settings
from harness.models.locate import NANO, files_hash, template_hash, weights_hash
from harness.rollout.loop import AgentLoop


async def describe(
    config: Config, env: Environment, tasks: Sequence[Task], *, has_model: bool = True
) -> dict[str, Any]:
    """Needs no loaded model, so that a finished or refused run answers at once."""
    for flaw in (tool_flaw(env.action), *map(task_flaw, tasks)):
        refuse(flaw)
    session = await env.open(tasks[0])
    await session.close()
    hashes = {
        "prompts": digest([asdict(env.prompts), session.manual, *_protocol_words(config, env)]),
        "tasks": digest([task.id for task in tasks]),
        **_input_hashes(config, env),
    }
    start = config.start()
    if has_model and not config.endpoint.url:
        if config.model == NANO:
            await ensure_nano(env.nano)
        hashes |= _model_hashes(config, env)
    if start:
        start.require_model(config.model, hashes["model"])
    labels = [start.origin["label"]] if start else []
    labels += [method_label(config.method)] if config.stages or not start else []
    return {
        "format_version": FORMAT_VERSION,
        "label": "+".join(labels),
        "origin": start.origin if start else None,
        "command": command_line(config.chosen),
        "config": config.model_dump(mode="json"),
        "variant_settings": variant_settings(config.stages),
        "confidential": env.confidential,
        "split_size": len(env.tasks(tasks[0].split)),
        "hashes": hashes,
        "versions": dict(versions()),
    }


def _protocol_words(config: Config, env: Environment) -> Iterator[object]:
    """All that it shows beyond the environment's own words."""
    if prompts := config.prompts.model_dump(exclude_defaults=True):
        yield prompts
    if config.agent.format not in ("auto", "tools", "text") or prompts:
        yield AgentLoop(env, config.resolved_protocol()).view.correction(
            (env.action,), cut_off=False
        )
    if config.agent.examples:  # which are drawn from these
        yield [task.id for task in env.tasks(env.splits.train)]


def _input_hashes(config: Config, env: Environment) -> dict[str, str]:
    """Of the user's own data, code and starting adapter."""
    hashes = {f"inputs.{name}": content for name, content in env.input_hashes().items()}
    for role in ("actions", "demonstrations"):
        if path := getattr(config.data, role):
            require_readable(path.expanduser())
            hashes[role] = file_hash(path.expanduser())
    world = (config.env, environment_type(config.env))
    for name, kind in [world, *((stage.method, stage.kind) for stage in config.stages)]:
        if code := code_hash(name, kind):
            hashes[f"code.{short_name(name)}"] = code
    if start := config.start():
        hashes["adapter"] = weights_hash(start.adapter)
    return hashes


def _model_hashes(config: Config, env: Environment) -> dict[str, str]:
    if config.endpoint.url:
        return {}
    model = locate_model(config.model, env)
    files = {"model_files": files_hash(model), "chat_template": template_hash(model)}
    return {"model": weights_hash(model)} | files


def is_finished(folder: RunFolder, config: Config, allow_code_change: bool) -> bool:
    """With these very settings, inputs and code. It opens no episode."""
    if not folder.scores.exists():
        return False
    with suppress(HarnessError):
        stored = folder.read_manifest()
        with config.environment() as env:
            hashes = stored["hashes"] | _input_hashes(config, env) | _model_hashes(config, env)
        now = {"config": config.model_dump(mode="json"), "hashes": hashes, "versions": versions()}
        if not other_settings(stored, stored | now):
            return allow_code_change or not other_code(stored, now)
    return False
