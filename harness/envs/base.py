"""The environment interface."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import Any, ClassVar, NamedTuple, Self

from harness.core.errors import HarnessError, unknown
from harness.core.plugins import load_plugin
from harness.core.settings import Settings
from harness.core.types import Answer, Brief, Call, Checkpoint, Observation, State, Task, Tool, Turn

SUB_FINISH = Tool(
    "sub_finish", "Declare a subtask that you have just completed.", "description", "Noted."
)
FINISH = Tool(
    "finish", "Declare the whole task that you have carried out.", "description", ends_episode=True
)


class Splits(NamedTuple):
    train: str
    validation: str
    """For learning curves and tuning."""
    test: str


@dataclass(frozen=True)
class Prompts:
    """An environment's wording for each role."""

    solver: str
    proposer: str = ""
    subtasks: str = ""
    """Follows `proposer` when subtasks are to be declared."""
    one_shot: str = ""
    goal: str = "{goal}"
    """Poses `{goal}` after the opening of a scene whose own task is hidden."""
    reminder: str = "You are nearly out of turns. Call finish now."
    plan: str = "A plan, which may be incomplete: {actions}"

    def proposer_brief(self, scene: Task, max_turns: int, *, subtasks: bool = True) -> Brief:
        """An episode in which the agent invents a task, carries it out and declares it."""
        return Brief(
            scene,
            system=f"{self.proposer} {self.subtasks}" if subtasks else self.proposer,
            hidden=True,
            tools=(SUB_FINISH, FINISH) if subtasks else (FINISH,),
            max_turns=max_turns,
            reminder=self.reminder,
        )

    def one_shot_brief(self, scene: Task) -> Brief:
        """An episode of one turn, in which the agent writes a task and its end condition."""
        return Brief(scene, system=self.one_shot, hidden=True, tools=(FINISH,), max_turns=1)


class Script(NamedTuple):
    """Scripted play in one role, from which a `nano` model learns."""

    brief: Brief
    calls: Sequence[Call]


class NanoRecipe(NamedTuple):
    """How `harness pretrain` makes the `nano` of a family of environments."""

    name: str
    env: str
    """The one whose scripts it learns from, with `settings`."""
    settings: Mapping[str, Any]
    steps: int
    words: str | None = None
    """A pattern for what the tokenizer keeps apart. Unset: numbered names, as in ALFWorld."""


class Finding(NamedTuple):
    subject: str
    ok: bool
    advice: str = ""
    """Shown if it is not."""


class Session(ABC):
    """One episode's world. It is used once."""

    opening: str
    manual: str
    """How to write actions in this world; it goes into the system prompt."""
    goal: str = ""
    """The task alone, for a protocol that repeats it each turn. If empty, the opening is used."""

    @abstractmethod
    async def step(self, action: str) -> Observation: ...

    async def conclude(self) -> Observation | None:
        """The verdict on an episode that a limit cut short, where the benchmark grades those."""
        return None

    def solver_prompt(self, prompt: str, goal: str | None) -> str:
        """`Prompts.solver`, filled in for this scene and for the goal if one is posed."""
        return prompt

    def respell(self, example: str) -> str:
        """A protocol's example, with commands as this scene spells them."""
        return example

    async def commands(self) -> Sequence[str]:
        """Those that are admissible now, where the environment `lists_commands`."""
        return ()

    async def state(self) -> State:
        """A snapshot for the environment's `StateModel`."""
        return None

    async def close(self) -> None:
        """Release whatever the episode holds."""
        return


class StateModel(ABC):
    """What an environment knows about its states. Self-play needs it."""

    @abstractmethod
    def change(self, start: State, end: State, description: str) -> Checkpoint:
        """What changed, as far as it matters to a task described so."""

    @abstractmethod
    def satisfies(self, checkpoint: Checkpoint, start: State, end: State) -> bool:
        """Whether the change from `start` to `end` meets the checkpoint."""

    @abstractmethod
    def action_type(self, action: str) -> str: ...

    @abstractmethod
    def mentions(self, text: str) -> frozenset[str]:
        """The kinds of thing that a description or an action names."""

    @abstractmethod
    def contributing(self, start: State, turns: Sequence[Turn], description: str) -> set[int]:
        """Indices of the turns that brought about the change reached by the last one."""

    def action_types(self, turns: Sequence[Turn], contributing: set[int]) -> frozenset[str]:
        """Of the contributing turns. Where an action can do several things, each that counted."""
        calls = (turns[index].call for index in contributing)
        return frozenset(self.action_type(call.argument) for call in calls if call)

    def composition(self, turns: Sequence[Turn], contributing: set[int]) -> Mapping[str, float]:
        """Further measures of a proposer's episode, for the log."""
        return {}

    def answer(self, state: State) -> Answer | None:
        """Where tasks can be questions, the answer given so far. `change` includes it."""
        return None

    def lookup(self, before: State, after: State) -> Checkpoint:
        """Where reading is a deed, a checkpoint met by reading what was last read in between."""
        return ()

    def read_task(self, text: str) -> tuple[str, Checkpoint | None]:
        """The description and the end condition, if readable, in a reply to `Prompts.one_shot`."""
        raise HarnessError(f"{type(self).__name__} cannot read a written end condition.")


class Environment(ABC):
    settings_type: ClassVar[type[Settings]] = Settings
    splits: ClassVar[Splits]
    other_splits: ClassVar[tuple[str, ...]] = ()
    """Further ones to evaluate on."""
    prompts: Prompts
    action: ClassVar[Tool]
    max_turns: ClassVar[int]
    """The benchmark's turn limit."""
    idle: ClassVar[str] = "wait"
    """An action that does nothing but let time pass."""
    declares_completion: ClassVar[bool] = False
    """Whether an action says that the task is done. A posed goal is then checked only at it."""
    lists_commands: ClassVar[bool] = False
    """Whether `Session.commands` gives the admissible ones."""
    confidential: ClassVar[bool] = False
    """Whether its licence keeps its tasks and observations out of anything to be shared."""
    needs_consent: ClassVar[tuple[str, ...]] = ()
    """Settings that give access to the machine, and so are never taken from a run's folder."""
    nano: ClassVar[NanoRecipe] = NanoRecipe(
        "alfworld", "alfworld_lite", {"train_games": 60_000}, 3200
    )
    states: StateModel | None = None
    max_sessions: int | None = None
    """How many sessions may be open at once, if that is limited."""

    def __init__(self, settings: Any = None) -> None:
        self.settings: Any = settings or self.settings_type()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def protocol(self, split: str) -> str:
        """Whatever in its settings makes scores incomparable, as `key=value` words."""
        return ""

    def input_hashes(self) -> Mapping[str, str]:
        """Of the content of the user's files, so that an edited one starts a new run."""
        return {}

    def close(self) -> None:
        """Stop any workers."""
        return

    def prepare(self) -> None:
        """Do now whatever would be fetched or built during a run."""
        return

    def diagnose(self) -> Iterator[Finding]:
        """What is ready and what is not, without fetching or building anything."""
        return iter(())

    @classmethod
    def all_splits(cls) -> tuple[str, ...]:
        return (*cls.splits, *cls.other_splits)

    def given_splits(self) -> Sequence[str]:
        """Fewer than all, where users bring the tasks."""
        return self.all_splits()

    def tasks(self, split: str) -> Sequence[Task]:
        if split not in self.all_splits():
            raise unknown("split", split, self.all_splits())
        return self._tasks(split)

    def task(self, task_id: str) -> Task:
        for split in sorted(self.given_splits(), key=lambda split: split == self.splits.train):
            for task in self.tasks(split):
                if task.id == task_id:
                    return task
        raise HarnessError(f"There is no task {task_id!r}.")

    def state_model(self) -> StateModel:
        if self.states is None:
            raise HarnessError(
                "Self-play checks a proposed task by what it changed in the world, and "
                f"{type(self).__name__} has no world state."
            )
        return self.states

    def reference_actions(self, task: Task) -> tuple[str, ...]:
        """Actions that win a training task; none if no way is known."""
        if task.split != self.splits.train:
            raise HarnessError(f"Only training tasks have reference actions, not {task.id}.")
        return self._reference_actions(task)

    def measured(self, task: Task) -> Task:
        """The task, with the measures that cost too much to list. Scoring asks for it."""
        if not (length := self._reference_length(task)):
            return task
        return replace(task, measures={**task.measures, "reference_length": length})

    def plan(self, actions: Sequence[str]) -> tuple[str, ...]:
        """A solution as it may be shown as a hint: without a question's final answer."""
        return tuple(actions)

    def narrate(self, task: Task, actions: Sequence[str]) -> Sequence[str]:
        """What a player might think before each reference action, for protocols that ask."""
        return [""] * len(actions)

    @abstractmethod
    async def open(self, task: Task, *, hidden: bool = False) -> Session:
        """Start an episode. A hidden task is not shown, and reaching its goal does nothing."""

    def script(self, task: Task, rng: Random, progress: float) -> Script:
        """Imperfect play of a training task in a random role, `progress` (0-1) into training."""
        raise HarnessError(f"{type(self).__name__} has no scripted play to pretrain on.")

    @abstractmethod
    def _tasks(self, split: str) -> Sequence[Task]: ...

    def _reference_actions(self, task: Task) -> tuple[str, ...]:
        raise HarnessError(f"{type(self).__name__} has no reference actions.")

    def _reference_length(self, task: Task) -> int:
        """The number of actions in a reference solution, in any split; 0 if none is known."""
        return 0


def environment_type(name: str) -> type[Environment]:
    return load_plugin("environment", name, Environment)
