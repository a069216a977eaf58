"""A run from start to finish: evaluate the base, train, evaluate the result, report."""

import asyncio
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from harness.core.errors import HarnessError
from harness.core.files import atomic
from harness.core.plugins import short_name
from harness.core.run_folder import RunFolder
from harness.core.seeds import digest
from harness.core.types import Task
from harness.evaluation.protocol import subset
from harness.evaluation.scores import write_scores
from harness.experiment.config import Config
from harness.experiment.layers import validate
from harness.experiment.manifest import claim, describe
from harness.experiment.method import SOLVER, method_type
from harness.experiment.progress import progress
from harness.experiment.runtime import Runtime
from harness.experiment.training_loop import TrainingLoop
from harness.models.locate import model_folder
from harness.reporting.page import write_report


def run(config: Config, out: Path | None = None, trained: RunFolder | None = None) -> RunFolder:
    """Start or resume. With `trained`, that run's final policy is evaluated and nothing trains."""
    return asyncio.run(_run(config, out, trained))


async def _run(config: Config, out: Path | None, trained: RunFolder | None) -> RunFolder:
    env = config.environment()
    tasks = subset(env.tasks(config.eval.split or env.splits.test), config.eval.tasks)
    if config.steps:  # missing games should show now, not after the base evaluation
        env.tasks(env.splits.train)
        env.tasks(env.splits.validation)
    model = model_folder(config.model)
    runtime = Runtime(config, env, model)
    adapter = trained.adapter if trained and trained.adapter.exists() else None
    template = runtime.agent.chat.tokenizer.chat_template
    manifest = await describe(config, env, tasks, model, template, adapter)
    if trained and trained.read_manifest()["hashes"]["model"] != manifest["hashes"]["model"]:
        raise HarnessError(f"{config.model} no longer has the weights that {trained.path} used.")

    folder = RunFolder(out or _default_out(config, manifest, trained))
    with claim(folder, manifest):
        if not folder.scores.exists():
            if (config.steps or adapter) and not folder.base_scores.exists():
                await _score(runtime, tasks, manifest, folder, final=False)
            if adapter:
                runtime.adapters.load(SOLVER, adapter)
            if config.steps:
                await _train(runtime, folder)
            await _score(runtime, tasks, manifest, folder, final=True)
        write_report(folder)
    return folder


async def _train(runtime: Runtime, folder: RunFolder) -> None:
    kind = method_type(runtime.config.method)
    method = kind(validate(kind.settings_type, runtime.config.method_settings))
    await TrainingLoop(runtime, method, folder).train()
    if not folder.adapter.exists():
        runtime.adapters.add(SOLVER)
        with atomic(folder.adapter) as path:
            runtime.adapters.save(SOLVER, path)


async def _score(
    runtime: Runtime,
    tasks: Sequence[Task],
    manifest: Mapping[str, Any],
    folder: RunFolder,
    *,
    final: bool,
) -> None:
    config = runtime.config
    name = short_name(config.method) if final else "base"
    with progress(f"Evaluating {name}", len(tasks) * config.eval.samples) as advance:
        episodes = await runtime.evaluate(
            tasks, config.eval.samples, SOLVER if final else None, advance
        )
    if not any(episode.sampled for episode in episodes):
        raise HarnessError(
            f"No prompt fits the context of {runtime.agent.settings.max_context} tokens. "
            "Raise agent.max_context."
        )
    protocol = (
        f"tasks={len(tasks)}/{manifest['split_size']} turns={runtime.agent.max_turns} "
        f"reply={config.agent.max_reply_tokens} context={runtime.agent.settings.max_context} "
        f"temperature={config.eval.temperature:g} prompts={manifest['hashes']['prompts'][:8]}"
    )
    labels = {
        "method": name,
        "env": short_name(config.env),
        "split": config.eval.split,
        "seed": config.seed,
        "model": config.model,
        "protocol": protocol,
    }
    folder.write_records("eval", "final" if final else "base", (e.transcript() for e in episodes))
    write_scores(
        folder.scores if final else folder.base_scores, labels, episodes, config.eval.samples
    )


def _default_out(config: Config, manifest: Mapping[str, Any], trained: RunFolder | None) -> Path:
    """Named for all that matters, so that the same command resumes and another starts anew."""
    identity = digest([manifest["config"], manifest["hashes"]])[:6]
    env = short_name(config.env)
    if trained:
        return trained.path / "evaluations" / f"{env}-{config.eval.split}-{identity}"
    return Path("runs") / f"{short_name(config.method)}-{env}-seed{config.seed}-{identity}"
