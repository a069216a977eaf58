"""One episode, on a worker."""

from typing import Any

from harness.core.types import Observation
from harness.envs.appworld import prompts
from harness.envs.appworld.protocol import FAILED
from harness.envs.appworld.snapshot import Snapshot
from harness.envs.base import Session
from harness.envs.workers import Lease


class AppWorldSession(Session):
    manual = prompts.MANUAL

    def __init__(self, lease: Lease, scene: dict[str, Any], hidden: bool) -> None:
        self._lease = lease
        self._scene = scene
        self._hidden = hidden
        self._state = Snapshot()
        self.opening = prompts.opening(scene, hidden=hidden)
        self.goal = "" if hidden else scene["instruction"]

    async def step(self, action: str) -> Observation:
        turn = await self._lease.call("step", action)
        if "state" in turn:
            self._state = self._state.after(turn["state"])
        success, score = turn.get("grade", (False, None))
        # Code that fails part of the way through may have done something first.
        valid = turn["wrote"] or not turn["text"].startswith(FAILED)
        return Observation(turn["text"], success, turn["completed"], valid, score)

    async def conclude(self) -> Observation | None:
        if self._hidden:
            return None
        success, score = await self._lease.call("grade")
        return Observation("", success, done=True, score=score)

    def solver_prompt(self, prompt: str, goal: str | None) -> str:
        if prompt == prompts.PROMPTS.solver:
            return prompt
        instruction = (goal or "") if self._hidden else self._scene["instruction"]
        return prompts.fill(prompt, self._scene, instruction)

    async def state(self) -> Snapshot:
        return self._state

    async def close(self) -> None:
        self._lease.close()
