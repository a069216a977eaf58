"""Whoever plays when nothing is trained: a model here, or one behind an endpoint."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from functools import partial
from pathlib import Path
from typing import Any

from harness.core.memo import Memo
from harness.core.run_folder import RunFolder
from harness.envs.base import Environment
from harness.experiment.config import Config
from harness.experiment.method import SOLVER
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
            yield runtime.agent, runtime.policy(adapter, evaluating=True)
        return
    loop = AgentLoop(env, config.resolved_protocol())
    async with _remote_policy(config, loop, folder.replies) as policy:
        yield loop, policy


@asynccontextmanager
async def _remote_policy(config: Config, loop: AgentLoop, store: Path) -> AsyncIterator[Policy]:
    """Replies are kept in `store` until the work is done, so a repeat pays only for the rest."""
    from harness.remote.chat import Endpoint, says_something, with_thinking
    from harness.remote.client import new_session
    from harness.rollout.remote import RemotePolicy

    endpoint, replies, done = Endpoint(config.endpoint, "endpoint"), Memo(store), False
    temperature, top_p, top_k = loop.protocol.sampling
    request = endpoint.request(config.model, temperature, config.agent.max_reply_tokens, top_p)
    request |= {"top_k": top_k} if top_k else {}
    request = with_thinking(request, config.agent.thinking)

    async def complete(body: dict[str, Any]) -> dict[str, Any] | None:
        return await replies.get(body, partial(endpoint.complete, http, body), says_something)

    try:
        async with new_session(config.endpoint.timeout) as http:
            yield RemotePolicy(loop, complete, request)
        done = True
    finally:
        with closing(replies):
            if done or replies.is_empty():
                store.unlink()
