"""What the agent is told. `nano` was pretrained on these exact words: change them, retrain it."""

from collections.abc import Iterable

from harness.core.types import Tool
from harness.envs.base import Prompts

_VERBS = (
    "activate close connect deactivate disconnect drop dunk eat examine flush focus go help "
    "inventory look mix move open pick pour put read task teleport use wait wait1"
)
ACT = Tool(
    "act",
    "Do one thing in the world.",
    "command",
    example="look around",
    verbs=(*_VERBS.split(), *map(str, range(100))),  # a menu is answered with a number
    ignore_case=True,
)

_NO_TASK = "You are an agent in a house with science equipment, and you have been given no task."
PROMPTS = Prompts(
    solver=(
        "You are an agent in a house with science equipment. Complete the task, one command a "
        "turn. Focus only on what the task asks for: focusing on anything else fails it."
    ),
    proposer=(
        f"{_NO_TASK} Explore, think of a task or an experiment that someone might ask for, and "
        "carry it out, one command a turn. Then call finish with an instruction from which "
        "another agent, starting where you started, could do the same. Name only things that "
        "you have used."
    ),
    subtasks="Each time you complete a distinct part of the task, call sub_finish to describe it.",
    one_shot=(
        f"{_NO_TASK} Without acting, think of a task that someone might ask for. Call finish with "
        'the instruction, then "Ends with:" and how each changed thing should be, as in: '
        "metal pot (in stove); stove (on)"
    ),
    goal="Your task is to {goal}",
)
_ROOMS = (
    "kitchen, bathroom, bedroom, living room, hallway, workshop, art studio, greenhouse, "
    "foundry, outside"
)


def manual(commands: Iterable[str]) -> str:
    usable = "\n".join(command for command in commands if not command.endswith("task"))
    return f"The places are: {_ROOMS}. Answer a menu with its number. The commands are:\n{usable}"
