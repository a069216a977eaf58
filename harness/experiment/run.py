"""A run from start to finish: evaluate the base, train, evaluate the result, report."""

from pathlib import Path

from harness.core.errors import HarnessError
from harness.core.faults import recording
from harness.core.plugins import short_name
from harness.core.run_folder import RunFolder
from harness.envs.base import Environment
from harness.evaluation.protocol import subset
from harness.experiment.claim import claim, default_folder
from harness.experiment.config import Config
from harness.experiment.launch import lead
from harness.experiment.manifest import describe
from harness.experiment.memory import estimate_memory, require_fit
from harness.experiment.method import SOLVER
from harness.experiment.players import open_player
from harness.experiment.reuse import Donors
from harness.experiment.scoring import Scorer
from harness.reporting.report import write_report
from harness.sampling.vllm.launch import require_vllm


async def run(
    config: Config,
    out: Path | None = None,
    within: Path | None = None,
    reuse: Path | None = None,
    allow_code_change: bool = False,
) -> RunFolder:
    """Start or resume. Without `out`, the same command finds the same folder `within` one."""
    if reuse and not reuse.is_dir():
        raise HarnessError(f"There is no folder {reuse} of runs to reuse.")
    if not config.endpoint.url:
        _require_means(config)
    with config.environment() as env:
        return await _run(config, env, out, within, reuse, allow_code_change)


def _require_means(config: Config) -> None:
    """Before any download."""
    if config.device != "cpu":
        import torch

        ranks = lead()
        if (found := torch.cuda.device_count()) < (wanted := 1 if ranks else config.ranks):
            raise HarnessError(f"This run needs {wanted} CUDA GPU(s), but torch finds {found}.")
        card = torch.cuda.get_device_properties(config.device).total_memory
        require_fit(config, estimate_memory(config, ranks.size if ranks else config.ranks, card))
    require_vllm(config.sampler)


async def _run(
    config: Config,
    env: Environment,
    out: Path | None,
    within: Path | None,
    reuse: Path | None,
    allow_code_change: bool,
) -> RunFolder:
    if any("states" in stage.kind.needs for stage in config.stages):
        env.state_model()
    tasks = subset(env.tasks(config.eval.split or env.splits.test), config.eval.tasks)
    if config.stages:  # missing games should show now, not after the base evaluation
        env.tasks(env.splits.train)
        env.tasks(env.splits.validation)
    manifest = await describe(config, env, tasks)
    name = f"{manifest['label']}-{short_name(config.env)}-seed{config.seed}"
    if within:
        name = f"{short_name(config.env)}-{config.eval.split}"
    parent = within or Path("runs")
    folder = RunFolder(out) if out else default_folder(parent, name, manifest, allow_code_change)
    with claim(folder, manifest, allow_code_change), recording(folder.faults):
        scorer = Scorer(config, tasks, manifest, folder)
        # Unasked, only in our own folder, and not where a plug-in may rest on unhashed files.
        own = not out and f"code.{short_name(config.env)}" not in manifest["hashes"]
        bases = Donors(reuse or (parent if own else None), folder, manifest)
        if folder.scores.exists():
            pass
        elif config.stages or config.start_from:
            await _train_and_score(config, env, scorer, bases, Donors(reuse, folder, manifest))
        elif not bases.give_base_scores():
            async with open_player(config, env, folder) as (agent, policy):
                await scorer.score(agent, policy, final=True)
        for journal in folder.episodes.glob("unfinished-*"):  # of a kill just after its scores
            journal.unlink()
        write_report([folder.path], folder.report.parent, form="page")
    return folder


async def _train_and_score(
    config: Config, env: Environment, scorer: Scorer, bases: Donors, stages: Donors
) -> None:
    from harness.experiment.runtime import Runtime
    from harness.experiment.training_loop import TrainingLoop

    runtime = Runtime(config, env)
    if config.stages:
        needs = {need for stage in config.stages for need in stage.kind.needs}
        await runtime.data.load(config.data, needs)
    async with runtime.sampling(scorer.folder):
        # Only now, so that a run which cannot start leaves no folder in the mended one's way.
        if not bases.give_base_scores():
            await scorer.score(runtime.agent, runtime.policy(None, evaluating=True), final=False)
        if config.stages:
            await TrainingLoop(runtime, scorer.folder, stages).train()
        await scorer.score(runtime.agent, runtime.policy(SOLVER, evaluating=True), final=True)
