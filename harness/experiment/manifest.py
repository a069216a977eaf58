"""What a run is, and the claim on its folder."""

import json
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import asdict
from typing import Any

from filelock import FileLock, Timeout

from harness.core.errors import HarnessError
from harness.core.files import PARTIAL_PREFIX, write_text
from harness.core.plugins import code_hash, short_name
from harness.core.rows import require_readable
from harness.core.run_folder import FORMAT_VERSION, RunFolder
from harness.core.seeds import digest, file_hash
from harness.core.stored_run import essentials, identity
from harness.core.types import Task
from harness.envs.base import Environment, environment_type
from harness.experiment.config import Config
from harness.experiment.nano import ensure_nano, locate_model
from harness.experiment.provenance import command_line, versions
from harness.experiment.stages import method_label
from harness.models.locate import NANO, template_hash, weights_hash
from harness.rollout.loop import AgentLoop

_LOCK = ".lock"


async def describe(
    config: Config, env: Environment, tasks: Sequence[Task], *, has_model: bool = True
) -> dict[str, Any]:
    """Needs no loaded model, so that a finished or refused run answers at once."""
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
        model = locate_model(config.model, env)
        hashes |= {"model": weights_hash(model), "chat_template": template_hash(model)}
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
        "confidential": env.confidential,
        "split_size": len(env.tasks(tasks[0].split)),
        "hashes": hashes,
        "versions": versions(),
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


def is_finished(folder: RunFolder, config: Config) -> bool:
    """With these very settings and inputs. It opens no episode and hashes no model."""
    if not folder.scores.exists():
        return False
    with suppress(HarnessError):
        stored = folder.read_manifest()
        with config.environment() as env:
            hashes = stored["hashes"] | _input_hashes(config, env)
        wanted = {"config": config.model_dump(mode="json"), "hashes": hashes}
        return identity(stored) == identity(wanted)
    return False


@contextmanager
def claim(folder: RunFolder, manifest: Mapping[str, Any]) -> Iterator[None]:
    """Hold a folder that is new, empty, or an earlier attempt at this very run."""
    names = (path.name for path in folder.path.glob("*"))
    if not folder.manifest.exists() and any(
        not n.startswith((_LOCK, PARTIAL_PREFIX)) for n in names
    ):
        raise HarnessError(f"{folder.path} holds other files. Choose a new or empty --out.")
    is_new = not folder.path.exists()
    with hold(folder):
        if folder.manifest.exists():
            _require_same(folder, manifest)
        else:
            write_text(folder.manifest, json.dumps(manifest, indent=2) + "\n")
        nested = (folder.stages, folder.checkpoints, folder.episodes, folder.report.parent)
        for parent in (folder.path, *nested):
            for leftover in parent.glob(f"{PARTIAL_PREFIX}*"):
                shutil.rmtree(leftover)
        try:
            yield
        finally:
            # A run that failed before it made anything must not stand in the way of the mended one.
            if set(folder.path.iterdir()) <= {folder.path / _LOCK, folder.manifest, folder.faults}:
                folder.faults.unlink(missing_ok=True)
                folder.manifest.unlink()
                if is_new:
                    shutil.rmtree(folder.path)


def hold(folder: RunFolder) -> AbstractContextManager[object]:
    """The right to write in it."""
    for link in (p for p in folder.path.rglob("*") if p.is_symlink() and not p.is_dir()):
        raise HarnessError(f"{link} is a link, through which the run would write elsewhere.")
    folder.path.mkdir(parents=True, exist_ok=True)
    try:
        return FileLock(folder.path / _LOCK).acquire(blocking=False)
    except Timeout:
        raise HarnessError(f"Another process is running in {folder.path}.") from None


def _require_same(folder: RunFolder, manifest: Mapping[str, Any]) -> None:
    stored, wanted = (
        essentials(side) | {"split_size": side.get("split_size")}
        for side in (folder.read_manifest(), manifest)
    )
    for key in stored | wanted:
        if stored.get(key) != wanted.get(key):
            raise HarnessError(
                f"{folder.path} holds another run: {key} is {stored.get(key)!r} there and "
                f"{wanted.get(key)!r} here. Choose another --out."
            )
