"""What `search` and `search_lite` share: the three actions, and the words around them."""

import re
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial

from harness.core.types import Observation, Task, Tool
from harness.envs.base import Environment, NanoRecipe, Prompts, Session
from harness.envs.search.backend import Backend, Unreadable
from harness.envs.search.matching import matches
from harness.envs.search.questions import Question

MAX_ARGUMENT = 2000
# `nano` was pretrained on these exact words: change them, retrain it.
ACT = Tool(
    "act",
    "Search, read a page, or give the final answer.",
    "command",
    example="search longest river in Peru",
    verbs=("search", "visit", "answer"),
)
PROMPTS = Prompts(solver="You are a research agent. Find the answer, one command a turn.")
MANUAL = (
    "The commands are:\n"
    "search QUERY\n"
    "visit ADDRESS\n"
    "visit ADDRESS part NUMBER\n"
    "answer TEXT\n"
    "You can answer only once. Give the answer alone, as briefly as you can."
)
NANO = NanoRecipe(
    "search",
    "search_lite",
    {"corpus": 1, "pages": 12_000, "train_questions": 60_000},
    steps=1400,
    words=r" [A-Z][a-z]+|/\d+| (?:mentor|employer|birthplace|founder|seat|rival|mayor|twin|bank)\b",
)
_COMMAND = re.compile(
    r"(?is)(search|visit|answer)(?:\s*\((.*)\)|\s*\[(.*)\]|(?:\s*[:\uff1a]|\s)(.*))"
)
_PART = re.compile(r"(?is)(.*?)(?:\s\(?part ([1-9]\d{0,8})\)?)?")


class SearchSession(Session):
    manual = MANUAL

    def __init__(self, question: str, backend: Backend, grade: Callable[[str], Awaitable[bool]]):
        self.opening, self.goal = f"Question: {question}", question
        self._backend, self._grade = backend, grade
        self._ending: Observation | None = None

    async def step(self, action: str) -> Observation:
        verb, argument = parse(action)
        if self._ending:
            return self._ending._replace(text="You have answered already.", valid=False)
        if not argument:
            return Observation(f"That is not a command. {MANUAL}", valid=False)
        if len(argument) > MAX_ARGUMENT:
            return Observation(f"That is over {MAX_ARGUMENT} characters long.", valid=False)
        if verb == "answer":
            self._ending = Observation("Answered.", await self._grade(argument), done=True)
            return self._ending
        return await (self._search if verb == "search" else self._visit)(argument)

    async def _search(self, query: str) -> Observation:
        hits = await self._backend.search(query)
        lines = (f"- {hit.title} <{hit.address}> {hit.snippet}" for hit in hits)
        return Observation("\n".join(lines) or "No results.")

    async def _visit(self, argument: str) -> Observation:
        found = _PART.fullmatch(argument)
        assert found
        address, number = found[1].strip(" <>\"'"), int(found[2] or 1)
        try:
            title, text, total = await self._backend.read(address, number)
        except Unreadable as failure:
            return Observation(f"That page cannot be read: {failure}.", valid=False)
        if number > total:
            return Observation(f"That page ends with part {total}.", valid=False)
        return Observation(f"# {title}\n{text}" + f"\n(Part {number} of {total}.)" * (total > 1))


class QuestionEnvironment(Environment):
    prompts = PROMPTS
    action = ACT
    nano = NANO

    @property
    @abstractmethod
    def backend(self) -> Backend: ...

    @abstractmethod
    def questions(self, split: str) -> Mapping[str, Question]:
        """By the id of their tasks."""

    async def grade(self, question: Question, answer: str) -> bool:
        return any(matches(answer, expected) for expected in question.answers)

    async def open(self, task: Task, *, hidden: bool = False) -> Session:
        question = self.questions(task.split)[task.id]
        return SearchSession(question.text, self.backend, partial(self.grade, question))

    def plan(self, actions: Sequence[str]) -> tuple[str, ...]:
        return tuple(action for action in actions if parse(action)[0] != "answer")

    def _tasks(self, split: str) -> Sequence[Task]:
        return [Task(name, split, q.kind, q.measures) for name, q in self.questions(split).items()]

    def _reference_actions(self, task: Task) -> tuple[str, ...]:
        question = self.questions(task.split)[task.id]
        ending = " ".join(["answer", *question.answers[0].split()])
        return (*self.plan(question.actions), ending) if question.actions else ()


def parse(action: str) -> tuple[str, str]:
    """The verb and its argument, also when written as a call. Both are empty if it is neither."""
    action = action.strip()
    # With a space, brackets may belong to the argument, as in: answer (a) and (b)
    verb, _, rest = action.partition(" ")
    if verb.lower() in ("search", "visit", "answer"):
        return verb.lower(), rest.strip()
    if not (found := _COMMAND.fullmatch(action)):
        return "", ""
    return found[1].lower(), (found[2] or found[3] or found[4] or "").strip().strip("\"'")
