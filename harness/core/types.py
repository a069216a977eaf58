"""Tasks, states, episodes and groups."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

type State = Any
"""An immutable snapshot of a world. Only the environment that made it looks inside."""

SCORE_COLUMNS = {
    *("method", "env", "split", "seed", "task_id", "sample", "success", "model", "protocol"),
    *("task_type", "scenario", "apps", "turns", "sampled_tokens", "stop", "score"),
    *("invalid_actions", ""),
}
"""Those of `scores.csv` that are not measures of a task."""


@dataclass(frozen=True)
class Task:
    id: str
    split: str
    kind: str
    measures: Mapping[str, float] = field(default_factory=dict, compare=False)
    """Complexity measures, copied into `scores.csv`."""
    scenario: str = ""
    """Tasks of one scenario are variations of each other, and are also scored together."""
    apps: tuple[str, ...] = ()
    """Those that its solution needs, where that is known."""


class Effect(NamedTuple):
    """Facts that came to hold of one thing, named by its type."""

    subject: str
    facts: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.subject} ({', '.join(self.facts)})"


type Checkpoint = tuple[Effect, ...]
"""A task-relevant change from the initial state, sorted so that equal changes compare equal."""


class Answer(NamedTuple):
    """What an agent gave in reply to a question."""

    parts: tuple[str, ...]
    """One, unless it is a list."""
    observed: bool
    """Whether the world had shown each of them to the agent."""


@dataclass(frozen=True)
class Tool:
    """Something the agent can call, with one string argument."""

    name: str
    description: str
    parameter: str
    reply: str = ""
    """What a call is answered with, unless it is the environment's own action."""
    ends_episode: bool = False
    language: str = ""
    """If set, the argument is code of any number of lines, which plain text puts in a fence."""
    example: str = ""
    """An argument with which to show the form of a reply."""
    verbs: tuple[str, ...] = ()
    """The words that commands begin with, by which an unmarked one is told from talk."""
    ignore_case: bool = False
    """Whether letter case and a final full stop are no part of a command, as in a text game."""


@dataclass(frozen=True)
class Brief:
    """What an episode is to be. `Brief(task)` is the benchmark's own episode."""

    task: Task
    system: str | None = None
    """The role, if not the environment's solver."""
    hidden: bool = False
    """Use only the task's scene: its text is not shown and its goal is off. Tracks states."""
    goal: str | None = None
    """A task to pose in a hidden scene."""
    until: Callable[[State, State], bool] | None = None
    """Success in a hidden scene, given the initial and the present state."""
    plan: tuple[str, ...] = ()
    """Actions to show as a hint. None of them is executed."""
    tools: tuple[Tool, ...] = ()
    """Tools besides the environment's action."""
    max_turns: int | None = None
    """A lower limit than the run's own."""
    reminder: str = ""
    """Added to the last observations before the turn limit."""
    probe: bool = False
    """Its rollouts only rate or retry a task, so `harness collapse` does not count them."""
    subtask_reward: "Callable[[Episode], float] | None" = field(default=None, compare=False)
    """Stored for `harness collapse` beside each rollout's success. Training does not read it."""


class Call(NamedTuple):
    tool: str
    argument: str


class Observation(NamedTuple):
    text: str
    success: bool = False
    done: bool = False
    valid: bool = True
    """Whether the environment carried the action out."""
    score: float | None = None
    """The benchmark's own partial score so far, from 0 to 100."""


class StopReason(StrEnum):
    SUCCESS = "success"
    ENVIRONMENT = "environment"
    """The environment ended the episode without a success."""
    DECLARED = "declared"
    """The agent called a tool that ends the episode."""
    TURN_LIMIT = "turn_limit"
    TOKEN_LIMIT = "token_limit"
    CONTEXT_LIMIT = "context_limit"
    UNREADABLE = "unreadable"
    """Too many replies in a row could not be read, or were cut off."""
    INVALID_ACTIONS = "invalid_actions"
    """Too many turns in a row were unreadable or not carried out."""


@dataclass(frozen=True)
class Turn:
    reply: str
    call: Call | None
    """None when the reply could not be parsed."""
    observation: str
    acted: bool
    """Whether this was an action, and the environment carried it out."""
    state: State = None
    """The state after the turn, in a hidden scene."""
    invalid: bool = False
    """Whether the reply was unreadable, or an action that the environment did not carry out."""
    cut_off: bool = False
    admissible: tuple[str, ...] = ()
    """The commands possible after the turn, where the protocol lists them."""


class Scene(NamedTuple):
    """All that a protocol shows of an episode but its turns."""

    words: Mapping[str, object] = {}
    """By their placeholders."""
    preamble: Sequence[tuple[str, str]] = ()
    """The role and the text of each message before the task's own."""
    admissible: tuple[str, ...] = ()
    """At the start."""


class Window(NamedTuple):
    """One turn as a sequence of its own, where a protocol writes each prompt afresh."""

    prompt: list[int]
    reply: list[int]
    training_prompt: list[int] | None = None


@dataclass
class Episode:
    """One rollout, as text and as the very token ids that were sampled and shown."""

    task: Task
    opening: str
    prompt: list[int] = field(default_factory=list)
    system: str = ""
    start: State = None
    turns: list[Turn] = field(default_factory=list)
    tokens: list[int] = field(default_factory=list)
    """Everything after the prompt: replies and observations. With `windows`, replies alone."""
    sampled: list[int] = field(default_factory=list)
    """Indices into `tokens` of those that the policy sampled."""
    logprobs: list[float] = field(default_factory=list)
    """The sampler's log-probability of each sampled token."""
    stop: StopReason = StopReason.TURN_LIMIT
    score: float | None = None
    """The last that the environment gave, or the best if the protocol says so."""
    training_prompt: list[int] | None = None
    """The prompt to train under, where it is not the one sampled under."""
    log_ratio: float | None = None
    """Set by an update: log P(replies | training prompt) - log P(replies | sampling prompt)."""
    remote_tokens: int = 0
    """How many tokens an endpoint says that it sampled; their ids are not known."""
    scene: Scene = field(default_factory=Scene)
    windows: list[Window] = field(default_factory=list)
    """One a turn, unless the history only grows. `prompt` is then the first turn's."""

    @property
    def invalid_actions(self) -> int:
        return sum(turn.invalid for turn in self.turns)

    @property
    def success(self) -> bool:
        return self.stop is StopReason.SUCCESS

    def transcript(self) -> dict[str, object]:
        return {
            "task_id": self.task.id,
            "opening": self.opening,
            "turns": [(turn.reply, turn.observation) for turn in self.turns],
            "stop": self.stop,
        }


def invalid_share(episodes: Sequence[Episode]) -> float:
    """Of all their turns."""
    turns = sum(len(episode.turns) for episode in episodes)
    return sum(episode.invalid_actions for episode in episodes) / max(turns, 1)


@dataclass(frozen=True)
class Group:
    """Episodes whose rewards are compared with each other."""

    episodes: Sequence[Episode]
    rewards: Sequence[float]

    @property
    def collapsed(self) -> bool:
        return len(set(self.rewards)) <= 1


class AdapterVersion(NamedTuple):
    name: str
    version: int
