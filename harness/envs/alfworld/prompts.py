"""What the agent is told. `nano` was pretrained on these exact words: change them, retrain it."""

from functools import lru_cache

from harness.core.types import Tool
from harness.envs.alfworld.engine import Rules
from harness.envs.base import Prompts

_VERBS = "clean close cool examine go heat help inventory look move open put slice take use"
ACT = Tool(
    "act",
    "Do one thing in the room.",
    "command",
    example="go to shelf 1",
    verbs=tuple(_VERBS.split()),
    ignore_case=True,
)

PROMPTS = Prompts(
    solver="You are an agent in a household. Complete the task, one command a turn.",
    proposer=(
        "You are an agent in a household, and you have been given no task. Explore, think of "
        "a task that someone might ask for, and carry it out, one command a turn. Then call "
        "finish with an instruction from which another agent, starting where you started, "
        "could do the same. Name only things that you have used, by their kind and without "
        "their numbers."
    ),
    subtasks="Each time you complete a distinct part of the task, call sub_finish to describe it.",
    one_shot=(
        "You are an agent in a household, and you have been given no task. Without acting, "
        "think of a task that someone might ask for. Call finish with the instruction, then "
        '"Ends with:" and how each changed thing should be, as in: mug (clean, in shelf)'
    ),
    goal="Your task is to: {goal}",
)


@lru_cache(maxsize=8)
def manual(rules: Rules) -> str:
    """The commands as this game spells them: older games say `put`, newer ones `move`."""
    usages = "\n".join(sorted({action.usage for action in rules.actions}))
    return f"Write each name with its number, as you see it. The commands are:\n{usages}"
