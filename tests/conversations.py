"""Plays scripted replies under a protocol, as if they came from an endpoint."""

import asyncio

from harness import Brief
from harness.experiment.api import flags
from harness.experiment.config import resolve
from harness.rollout.examples import scripted_moves
from harness.rollout.loop import AgentLoop
from harness.rollout.remote import RemotePolicy


def configured(protocol=None, model="org/chat", env=None, **settings):
    return resolve(flags(settings, method="base", model=model, env=env, protocol=protocol))


def loop_of(env, protocol=None, name=None, **settings):
    return AgentLoop(
        env, configured(protocol and str(protocol), env=name, **settings).resolved_protocol()
    )


def converse(loop, replies, task=None):
    """The episode, and the messages of each request. A reply of None is cut off."""
    replies, sent = iter(replies), []

    async def complete(request):
        sent.append([(message["role"], message["content"]) for message in request["messages"]])
        reply = next(replies)
        choice = {
            "message": {"content": reply or "Hm"},
            "finish_reason": reply is None and "length",
        }
        return {"choices": [choice], "usage": {}}

    brief = Brief(task or loop.env.tasks("train")[0])
    return asyncio.run(loop.run(brief, 0, RemotePolicy(loop, complete, {}))), sent


def perfect(loop, task):
    tools, moves = loop.tools(Brief(task)), scripted_moves(loop.env, task, loop.format)
    return [loop.write(move.call, tools, move.remark) for move in moves]
