"""A protocol: what the agent is shown, how its replies are read, and how they are sampled."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import lru_cache
from typing import Literal, Self

from pydantic import Field, PositiveInt, ValidationInfo, field_validator, model_validator

from harness.core.errors import nearest
from harness.core.seeds import digest
from harness.core.settings import Settings
from harness.envs.base import Prompts
from harness.sampling.base import Sampling

_PLACEHOLDER = re.compile(r"\{\{(\w+)\}\}|\{([a-z_]+)\}")
_SCENE = ("role", "manual", "rules", "form", "sample", "examples", "opening", "task", "max_turns")
_TURN = (*_SCENE, "observation", "admissible", "step", "steps_taken", "steps_shown", "history")
PLACEHOLDERS = {
    "system": _SCENE,
    "opening": _TURN,
    "observation": _TURN,
    "rules": ("manual",),
    "correction": ("form", "sample"),
    "cut_off": ("form", "sample"),
    "past_turn": ("step", "observation", "reply", "action", "result"),
    "example": ("opening", "task", "history"),
    "admissible": ("commands",),
    "command": ("command",),
}
"""What each template may hold in braces."""
_PLAIN = {
    "system": "{role}\n{manual}\n{form}",
    "opening": "{opening}{admissible}",
    "observation": "{observation}{admissible}",
    "rules": "",
    "correction": "That reply could not be read. {form}",
    "cut_off": "That reply was too long, so nothing was done. {form}",
    "past_turn": "{reply}\n{result}",
    "example": "{opening}\n{history}\n\n",
    "admissible": "\n\nCommands possible now: {commands}",
    "command": "{command}",
    "command_separator": ", ",
}


class AgentSettings(Settings):
    format: Literal[
        "auto", "tools", "text", "action", "thought_action", "tags", "line", "fenced"
    ] = Field("auto", description="The form of a reply that is asked for.")
    strict: bool = Field(True, description="Read only that form, and keep letter case.")
    stop_after_action: bool = Field(
        False, description="End a reply with the line that completes an action in that form."
    )
    thinking: bool = Field(
        False, description="The chat template's `enable_thinking`. It raises the token limits."
    )
    history: Literal["chat", "text"] = Field(
        "chat", description="`text` writes earlier turns into one message."
    )
    window: int | None = Field(None, ge=0, description="Earlier turns shown. Unset: all.")
    keep_reasoning: bool = Field(True, description="If not, earlier replies show only the action.")
    admissible: Literal["auto"] | bool = Field(
        False, description="List the commands possible. `auto`: if the environment can."
    )
    examples: int = Field(0, ge=0, le=16, description="Solved training tasks to show.")
    examples_by_type: bool = Field(False, description="Of the same type as the task.")
    max_turns: int | None = Field(None, ge=1, description="Unset: the benchmark's own limit.")
    max_turns_by_type: dict[str, PositiveInt] = Field({}, description="Lower ones, by task type.")
    max_reply_tokens: int = Field(1024, ge=1, description="A longer reply is cut off.")
    cut_off: Literal["turn", "episode"] = Field("episode", description="What that costs.")
    max_context: int = Field(40_960, ge=2, description="Never more than the model's own limit.")
    max_unreadable: int = Field(
        0, ge=0, description="So many unread replies in a row end the episode. 0: no limit."
    )
    max_invalid: int = Field(0, ge=0, description="Likewise, with actions that failed.")
    score: Literal["last", "best"] = Field("last", description="Of an episode's partial scores.")
    concurrency: int = Field(16, ge=1, description="Episodes in flight.")

    @property
    def appends(self) -> bool:
        """Whether each prompt is the last one, its reply and an observation."""
        return self.history == "chat" and self.window is None and self.keep_reasoning


class WrittenExample(Settings):
    role: Literal["solver", "proposer"] = Field("solver", description="To whom it is shown.")
    task_type: str | None = Field(None, description="Unset: it is shown for every task.")
    text: str | None = Field(None, description="Stands at `{examples}`.")
    messages: list[str] = Field([], description="Or else the user's and the agent's, in turn.")

    @model_validator(mode="after")
    def _be_one_kind(self) -> Self:
        if (self.text is None) == (not self.messages) or len(self.messages) % 2:
            raise ValueError("an example needs either a text or an even number of messages")
        return self


class PromptSettings(Settings):
    solver: str | None = Field(None, description="The solver's role. Unset: the environment's.")
    proposer: str | None = Field(None, description="Likewise, the proposer's.")
    subtasks: str | None = Field(None, description="Follows it, when subtasks are declared.")
    one_shot: str | None = Field(None, description="The role of a proposer that does not act.")
    reminder: str | None = Field(None, description="To a proposer that is nearly out of turns.")
    rules: str | None = Field(None, description="How the world works.")
    form: str | None = Field(None, description="How to reply. Unset: as `agent.format` says it.")
    system: str | None = Field(None, description="The system message. If empty, there is none.")
    acknowledgement: str | None = Field(
        None, description="If set, the user sends that message, and this is the agent's answer."
    )
    opening: str | None = Field(None, description="The first turn's message.")
    observation: str | None = Field(None, description="Each later turn's.")
    past_turn: str | None = Field(None, description="One turn of `{history}`.")
    example: str | None = Field(None, description="One solved task of `{examples}`.")
    examples: list[WrittenExample] = Field([], description="Shown in place of solved tasks.")
    admissible: str | None = Field(None, description="Stands at `{admissible}`.")
    command: str | None = Field(None, description="One of its `{commands}`.")
    command_separator: str | None = Field(None, description="Stands between them.")
    correction: str | None = Field(None, description="Answers a reply that could not be read.")
    cut_off: str | None = Field(None, description="Answers one that was cut off.")

    @field_validator(*PLACEHOLDERS)
    @classmethod
    def _know_placeholders(cls, text: str | None, info: ValidationInfo) -> str | None:
        known = PLACEHOLDERS[str(info.field_name)]
        for name in sorted(_placeholders(text or "") - set(known)):
            meant = nearest(name, known)
            hint = f"Did you mean {{{meant}}}?" if meant else f"It takes: {', '.join(known)}."
            raise ValueError(
                f"there is no placeholder {{{name}}}. {hint} For the braces themselves, "
                f"write {{{{{name}}}}}"
            )
        return text

    def template(self, name: str) -> str:
        given: str | None = getattr(self, name)
        return _PLAIN[name] if given is None else given

    def fill(self, name: str, /, **values: object) -> str:
        """In one pass, so that braces in a value stay text."""
        return _PLACEHOLDER.sub(
            lambda found: f"{{{found[1]}}}" if found[1] else str(values[found[2]]),
            self.template(name),
        )

    def shows(self, placeholder: str, *templates: str) -> bool:
        return any(placeholder in _placeholders(self.template(name)) for name in templates)

    @property
    def has_place_for_examples(self) -> bool:
        return self.shows("examples", "system", "opening", "observation")

    def roles(self, own: Prompts) -> Prompts:
        """The environment's wording, but for what is given here."""
        given = {f.name: getattr(self, f.name, None) for f in fields(own)}
        return replace(own, **{name: text for name, text in given.items() if text is not None})


@dataclass(frozen=True)
class Protocol:
    """With no arguments, it is the preset `nano`."""

    agent: AgentSettings = field(default_factory=AgentSettings)
    prompts: PromptSettings = field(default_factory=PromptSettings)
    sampling: Sampling = field(default_factory=Sampling)
    """In evaluation. Training always samples from the whole distribution."""
    name: str = "nano"
    changed: bool = False
    """Whether a setting has overridden a part of it."""

    def with_agent(self, **settings: object) -> "Protocol":
        return replace(self, agent=self.agent.model_copy(update=settings))

    def terms(self) -> Iterator[str]:
        """As `key=value` words, whatever departs from `nano` beyond its limits and its words."""
        stated = {"max_turns", "max_reply_tokens", "max_context", "concurrency"}
        departures = self.agent.model_dump(exclude=stated, exclude_defaults=True)
        for key in ("top_p", "top_k"):
            if (value := getattr(self.sampling, key)) != getattr(Sampling(), key):
                departures[key] = value
        for key, value in departures.items():
            yield f"{key}={digest(value)[:8] if isinstance(value, Mapping) else value}".lower()

    def contradictions(self) -> Iterator[str]:
        """Settings that the prompts give no place to, so that they would do nothing."""
        agent, prompts = self.agent, self.prompts
        if agent.admissible and not prompts.shows("admissible", "opening", "observation"):
            yield "agent.admissible needs {admissible} in prompts.opening or prompts.observation"
        as_text = agent.history == "text"
        if as_text and agent.window != 0 and not prompts.shows("history", "observation"):
            yield "agent.history=text needs {history} in prompts.observation"
        written = any(example.text is not None for example in prompts.examples)
        if written and not prompts.has_place_for_examples:
            yield "an example's text needs {examples} in prompts.system or prompts.opening"
        if agent.examples and any(example.role == "solver" for example in prompts.examples):
            yield "prompts.examples are shown in place of solved tasks, so agent.examples must be 0"


@lru_cache(maxsize=256)
def _placeholders(template: str) -> frozenset[str]:
    return frozenset(found[2] for found in _PLACEHOLDER.finditer(template) if found[2])
