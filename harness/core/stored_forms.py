"""What readers rely on in a run folder's files. Any other key is let through."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from harness.core.errors import HarnessError

type Amount = Annotated[float, Field(ge=0, le=1e18)]
type Share = Annotated[float, Field(ge=0, le=1)]


class Form(BaseModel):
    model_config = ConfigDict(strict=True, allow_inf_nan=False, defer_build=True)

    @classmethod
    def check(cls, value: Any, where: Path | str) -> dict[str, Any]:
        """Gives the value back as it was stored."""
        if not isinstance(value, dict):
            raise damaged(where, "it holds no JSON object")
        try:
            cls.model_validate(value)
        except ValidationError as error:
            problem = error.errors()[0]
            key = ".".join(map(str, problem["loc"]))
            raise damaged(where, f"{key[:80]}: {problem['msg']}".lstrip(": ")) from None
        return value


def damaged(where: Path | str, cause: object) -> HarnessError:
    return HarnessError(f"{where} is damaged: {cause}.")


class _Stage(Form):
    method: str
    label: str
    share: Annotated[Amount, Field(gt=0)]
    settings: dict[str, Any]


class _Eval(Form):
    split: str | None = None


class _Config(Form):
    env: str
    model: str
    seed: int = Field(ge=0, lt=2**63)
    steps: Amount | None = None
    budget: dict[Literal["tokens", "seconds"], Amount | None] = Field(default_factory=dict)
    eval: _Eval | None = None
    stages: list[_Stage] = Field(default_factory=list)


class _Origin(Form):
    label: str
    cost: dict[
        Literal["steps", "episodes", "sampled_tokens", "demonstration_tokens", "seconds"], Amount
    ] = Field(default_factory=dict)
    commands: list[str] = Field(default_factory=list)
    recipe: dict[str, Any] = Field(default_factory=dict)


class Manifest(Form):
    label: str
    config: _Config
    hashes: dict[str, str]
    origin: _Origin | None = None
    command: str | None = None
    earlier_code: list[dict[str, str | None]] = Field(default_factory=list)
    variant_settings: list[str] = Field(default_factory=list)
    versions: dict[str, str | None] = Field(default_factory=dict)


class MetricsRow(Form):
    """A method may log a value that is not finite, which charts leave out."""

    model_config = ConfigDict(extra="allow", allow_inf_nan=True)
    __pydantic_extra__: dict[str, float]

    step: Amount
    stage: Amount = 0
    episodes: Amount = Field(0, alias="cost/episodes")
    sampled_tokens: Amount = Field(0, alias="cost/sampled_tokens")
    demonstration_tokens: Amount = Field(0, alias="cost/demonstration_tokens")
    tokens: Amount = Field(0, alias="cost/tokens")
    seconds: Amount = Field(0, alias="cost/seconds")


class _Ability(Form):
    task: str
    metric: str
    protocol: str
    base: list[Share] = Field(min_length=1)
    trained: list[Share]

    @model_validator(mode="after")
    def _pair_up(self) -> Self:
        if len(self.base) != len(self.trained):
            raise ValueError("base and trained differ in length")
        return self


class Retention(Form):
    tasks: list[_Ability]


class _Transcript(Form):
    task_id: str
    opening: str
    turns: list[Annotated[list[str], Field(min_length=2, max_length=2)]]
    stop: str
    adapter: str = ""
    reward: float | None = None
    goal: str | None = None
    plan: list[str] = Field(default_factory=list)


class _Declared(Form):
    description: str
    checkpoint: list[str]


class _Proposal(_Declared):
    scene: str = ""
    subtasks: list[_Declared]
    rejection: str | None
    solver_success: Share | None


class _SolverGroup(Form):
    success: list[Share] = Field(max_length=65_536)
    subtask_reward: list[float] | None

    @model_validator(mode="after")
    def _pair_up(self) -> Self:
        if self.subtask_reward and len(self.subtask_reward) != len(self.success):
            raise ValueError("success and subtask_reward differ in length")
        return self


RECORDS: dict[str, type[Form]] = {
    "eval": _Transcript,
    "train": _Transcript,
    "proposals": _Proposal,
    "solver_groups": _SolverGroup,
}
