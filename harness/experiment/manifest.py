"""What a run is, and the claim on its folder."""

import json
import platform
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from harness.core.errors import HarnessError
from harness.core.files import PARTIAL_PREFIX, write_text
from harness.core.plugins import plugin_file
from harness.core.run_folder import FORMAT_VERSION, RunFolder
from harness.core.seeds import digest
from harness.core.types import Task
from harness.envs.base import Environment
from harness.experiment.config import Config
from harness.models.locate import weights_hash

_PACKAGES = ("agent-rl-harness", "torch", "transformers", "peft")
_LOCK = ".lock"


async def describe(
    config: Config,
    env: Environment,
    tasks: Sequence[Task],
    model: Path,
    chat_template: object,
    adapter: Path | None,
) -> dict[str, Any]:
    session = await env.open(tasks[0])
    await session.close()
    hashes = {
        "model": weights_hash(model),
        "chat_template": digest(chat_template),
        "prompts": digest([asdict(env.prompts), session.manual]),
        "tasks": digest([task.id for task in tasks]),
    }
    if adapter:
        hashes["adapter"] = weights_hash(adapter)
    # Otherwise a method edited since would find its earlier run, and print the old result.
    for role, name in {"method": config.method if config.steps else "", "env": config.env}.items():
        if file := plugin_file(name):
            hashes[f"{role}_file"] = digest(file.read_bytes().hex())
    return {
        "format_version": FORMAT_VERSION,
        "config": config.model_dump(mode="json"),
        "split_size": len(env.tasks(tasks[0].split)),
        "hashes": hashes,
        "versions": {"python": platform.python_version()} | {p: version(p) for p in _PACKAGES},
    }


@contextmanager
def claim(folder: RunFolder, manifest: Mapping[str, Any]) -> Iterator[None]:
    """Hold a folder that is new, empty, or an earlier attempt at this very run."""
    names = (path.name for path in folder.path.glob("*"))
    if not folder.manifest.exists() and any(
        not n.startswith((_LOCK, PARTIAL_PREFIX)) for n in names
    ):
        raise HarnessError(f"{folder.path} holds other files. Choose a new or empty --out.")
    folder.path.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder.path / _LOCK).acquire(blocking=False)
    except Timeout:
        raise HarnessError(f"Another process is running in {folder.path}.") from None
    with lock:
        if folder.manifest.exists():
            _require_same(folder, manifest)
        else:
            write_text(folder.manifest, json.dumps(manifest, indent=2) + "\n")
        for parent in (folder.path, folder.checkpoints, folder.episodes, folder.report.parent):
            for leftover in parent.glob(f"{PARTIAL_PREFIX}*"):
                shutil.rmtree(leftover)
        yield


def _require_same(folder: RunFolder, manifest: Mapping[str, Any]) -> None:
    stored, wanted = (
        _flatten(source["config"] | {"hashes": source["hashes"]})
        for source in (folder.read_manifest(), manifest)
    )
    for key in stored | wanted:
        if stored.get(key) != wanted.get(key):
            raise HarnessError(
                f"{folder.path} holds another run: {key} is {stored.get(key)!r} there and "
                f"{wanted.get(key)!r} here. Choose another --out."
            )


def _flatten(table: Mapping[str, Any], prefix: str = "") -> dict[str, object]:
    flat: dict[str, object] = {}
    for key, value in table.items():
        flat |= (
            _flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
        )
    return flat
