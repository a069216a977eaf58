"""`nano`'s corpus: gold paths for the benchmark's tasks, and short errands for self-play."""

from collections import Counter
from collections.abc import Callable, Sequence
from random import Random
from typing import NamedTuple

from harness.core.types import Brief, Call, Effect, Task
from harness.envs.base import FINISH, SUB_FINISH, Script
from harness.envs.scienceworld.prompts import ACT, PROMPTS

PROPOSER_TURNS = 30
TYPICAL_TURNS = 12
"""A longer gold path is played that much more rarely, or it would take most of the training."""
ERRANDS_PER_SCENE = 6
"""The engine takes longer to play an errand than the model to learn from it, so they recur."""

_STOCK_WORDS = (
    "a|an|the|is|are|in|on|of|to|it|you|your|see|also|this|that|which|called|containing|nothing|"
    "substance|agent|air|door|open|closed|turned|off|location|here|currently|reading|temperature|"
    "degrees|celsius|task|move|teleport|look|around|focus|pick|up|from|then|first|and|for|if"
)
WORDS = rf"\w*finish\(| ?\b(?!(?i:{_STOCK_WORDS})\b)[A-Za-z]+| ?\d+|\n\n"
"""For the tokenizer: every word stands alone but those of stock phrases, which may merge."""

Survey = Sequence[tuple[str, str, Sequence[str]]]


class Errand(NamedTuple):
    parts: list[tuple[list[str], str]]
    """Commands, and what they achieve."""
    description: str
    effects: list[Effect]


def write_script(
    task: Task, reference: Callable[[], Sequence[str]], survey: Callable[[], Survey], rng: Random
) -> Script:
    roles = {"solve": 48, "plan": 12, "propose": 17, "errand": 20, "one_shot": 3}
    (role,) = rng.choices(list(roles), list(roles.values()))
    actions = reference() if role in ("solve", "plan") else ()
    if actions and rng.random() < TYPICAL_TURNS / len(actions):
        plan = actions[: rng.randint(1, len(actions))] if role == "plan" else ()
        return Script(Brief(task, plan=tuple(plan)), _acts(actions))

    errand = _imagine(survey(), Random(f"{task.id}/{rng.randrange(ERRANDS_PER_SCENE)}"))
    commands = [command for part, _ in errand.parts for command in part]
    if role in ("solve", "plan", "errand"):
        plan = commands[: rng.randint(1, len(commands))] if rng.random() < 0.2 else []
        brief = Brief(task, hidden=True, goal=errand.description, plan=tuple(plan))
        return Script(brief, _acts(commands))
    if role == "one_shot":
        text = f"{errand.description} Ends with: {'; '.join(map(str, errand.effects))}"
        return Script(PROMPTS.one_shot_brief(task), [Call(FINISH.name, text)])
    declares, calls = rng.random() < 0.7, []
    for part, achieved in errand.parts:
        calls += _acts(part) + [Call(SUB_FINISH.name, achieved)] * declares
    brief = PROMPTS.proposer_brief(task, PROPOSER_TURNS, subtasks=declares)
    return Script(
        brief, [*calls[: -1 if declares else None], Call(FINISH.name, errand.description)]
    )


def _imagine(survey: Survey, rng: Random) -> Errand:
    """Carry something to a container, and perhaps focus on it first or switch a device on after."""
    copies = Counter((room, name) for room, name, _ in survey)

    def pick(use: str, room: str | None = None, unlike: str = "") -> tuple[str, str] | None:
        options = [
            (place, name)
            for place, name, uses in survey
            if use in uses and copies[place, name] == 1 and room in (None, place)
            if name != unlike and "(" not in name
        ]
        return rng.choice(options) if options else None

    source, item = pick("carry") or ("", "")
    room, container = pick("fill", unlike=item) or ("", "")
    parts = [([f"teleport to {source}", "look around", f"pick up {item}"], f"pick up the {item}.")]
    description = f"move the {item} from the {source} to the {container} in the {room}."
    effects = [Effect(item, (f"in {container}",))]
    if rng.random() < 0.3:
        parts[0][0].insert(2, f"focus on {item}")
        description = (
            f"focus on the {item} in the {source}. Then, move it to the {container} in the {room}."
        )
        effects = [Effect(item, ("focused", f"in {container}"))]
    way = [] if room == source else [f"teleport to {room}", "look around"]
    parts.append(([*way, f"move {item} to {container}"], f"move the {item} to the {container}."))
    if rng.random() < 0.4 and (device := pick("activate", room, item)):
        parts.append(([f"activate {device[1]}"], f"activate the {device[1]}."))
        description += f" Then, activate the {device[1]}."
        effects.append(Effect(device[1], ("on",)))
    return Errand(parts, description, effects)


def _acts(commands: Sequence[str]) -> list[Call]:
    return [Call(ACT.name, command) for command in commands]
