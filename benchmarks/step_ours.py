"""Our side of `versus_trl.py`: a run's own agent, sampler and learner."""

import asyncio

import torch
from step_workload import KL, LEARNING_RATE, RANK, REPLY_TOKENS

from harness import SOLVER, Brief, Group
from harness.core.seeds import derive_seed
from harness.experiment.api import flags
from harness.experiment.config import resolve
from harness.experiment.runtime import Runtime
from harness.sampling import embedded


def serve(workload, clock, options):
    case = workload.case
    settings = {
        "agent": {
            "format": "text",
            "max_reply_tokens": REPLY_TOKENS,
            "max_context": 4096,
            "max_invalid": 0,
        },
        "learner": {"kl": KL, "rank": RANK, "alpha": RANK, "learning_rate": LEARNING_RATE},
    }
    config = resolve(flags(options, method="zero_rl", model=case.model, protocol="nano"), settings)
    runtime, forced = Runtime(config, workload.env), {}
    runtime.adapters.add(SOLVER)
    draw = embedded._draw

    def draw_then_force(logits, jobs):
        draw(logits, jobs)
        tokens = [forced[job.request.seed][len(job.logprobs)] for job in jobs]
        return tokens, logits.log_softmax(1).gather(1, torch.tensor(tokens)[:, None])[:, 0].tolist()

    embedded._draw = draw_then_force

    async def step(plays):
        for seed, play in enumerate(plays):
            forced.update({derive_seed(seed, n): reply for n, reply in enumerate(play.replies)})
        briefs = [Brief(play.task, max_turns=len(play.replies)) for play in plays]
        episodes = await runtime.agent.run_all(briefs, range(len(plays)), runtime.policy(SOLVER))
        clock.lap("sample")
        parts = [slice(n, n + case.group_size) for n in range(0, len(plays), case.group_size)]
        groups = [Group(episodes[part], [play.reward for play in plays[part]]) for part in parts]
        assert runtime.learner.update(SOLVER, groups)["grad_norm"] > 0
        return [episode.prompt + episode.tokens for episode in episodes]

    while True:
        clock.finish(asyncio.run(step(clock.begin())))
