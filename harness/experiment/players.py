"""Whoever plays when nothing is trained: a model here, or one behind an endpoint."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from harness.core.run_folder import RunFolder
from harness.envs.base import Environment
from harness.experiment.config import Config
from harness.experiment.method import SOLVER
from harness.rollout.formats import PlainText, ToolCalls
from harness.rollout.loop import AgentLoop, Policy


@asynccontextmanager
async def open_player(
    config: Config, env: Environment, folder: RunFolder
) -> AsyncIterator[tuple[AgentLoop, Policy]]:
    # Each branch imports what the other has no need of: torch, or an HTTP client.
    if not config.endpoint.url:
        from harness.experiment.runtime import Runtime

        runtime = Runtime(config, env)
        async with runtime.sampling(folder):
            adapter = SOLVER if config.start_from else None
            yield runtime.agent, runtime.policy(adapter, config.eval.temperature)
        return
    from harness.rollout.remote import RemotePolicy
    from harness.sampling.endpoint import connect

    form = ToolCalls() if config.agent.format == "tools" else PlainText()
    loop = AgentLoop(env, form, config.agent)
    request = config.endpoint.extra | {
        "model": config.model,
        "temperature": config.eval.temperature,
        "top_p": 1,  # or a server may apply the model's own default
        config.endpoint.limit_field: config.agent.max_reply_tokens,
    }
    async with connect(config.endpoint, folder.replies) as endpoint:
        yield loop, RemotePolicy(loop, endpoint, request)
