"""The GRPO step that both sides of `versus_trl.py` take: the same games, tokens and rewards."""

from random import Random
from typing import NamedTuple

from harness import Brief, Task
from harness.experiment.config import make_environment
from harness.experiment.nano import locate_model
from harness.models.chat import Chat
from harness.models.loading import load_tokenizer
from harness.rollout.agent import Agent
from harness.rollout.protocol import AgentSettings, Protocol

REPLY_TOKENS = 20
KL, RANK, LEARNING_RATE = 0.001, 32, 1e-5
FILLER = " the a in on to and is it of you see go take put open find then first next now"


class Case(NamedTuple):
    model: str
    groups: int
    group_size: int
    turns: int


class Play(NamedTuple):
    task: Task
    prompt: list[int]
    actions: list[str]
    replies: list[list[int]]
    """Random words, then the action: episodes share nothing but their prompt."""
    reward: float


class Workload:
    def __init__(self, case: Case) -> None:
        self.env = make_environment("alfworld_lite", {})
        self.case, self.folder = case, locate_model(case.model, self.env)
        self.chat = Chat(load_tokenizer(self.folder))
        self._agent = Agent(self.env, self.chat, Protocol(AgentSettings(format="text")))

    async def plays(self, step: int) -> list[Play]:
        """Step 0 is a short one, to warm up."""
        rng, case = Random(step), self.case
        tasks = rng.sample(self.env.tasks(self.env.splits.train), case.groups)
        turns = case.turns if step else 1
        return [
            await self._play(task, turns, rng, float(n % 2))
            for task in tasks
            for n in range(case.group_size)
        ]

    async def _play(self, task: Task, turns: int, rng: Random, reward: float) -> Play:
        session, actions, replies = await self.env.open(task), [], []
        for _ in range(turns):
            # No `move` or `use`, so that no game is won before its last turn.
            safe = [c for c in session.admissible if c.startswith(("go", "open", "take", "close"))]
            short = [c for c in safe if len(self._ending(c)) <= REPLY_TOKENS - 2]
            actions.append(rng.choice(short))
            await session.step(actions[-1])
            ending = self._ending(actions[-1])
            words = rng.choices(self.chat.encode(FILLER), k=REPLY_TOKENS - len(ending))
            replies.append(words + ending)
        await session.close()
        opening = await self._agent.demonstrate(Brief(task), [])
        return Play(task, opening.prompt, actions, replies, reward)

    def _ending(self, action: str) -> list[int]:
        return [*self.chat.encode(f"\nAction: {action}"), self.chat.end_of_turn]
