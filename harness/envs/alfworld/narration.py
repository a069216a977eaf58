"""Thoughts for a demonstration. None names a thing that the player has not yet seen."""

from collections.abc import Iterator, Sequence

from harness.envs.alfworld.goals import LOOK, Goal


def narrate(goal: Goal, actions: Sequence[str]) -> Iterator[str]:
    """One for each action: empty, unless a part of the task begins with it."""
    for previous, action in zip(["", *actions], actions, strict=False):
        done = previous.partition(" ")[0]
        if not done:
            yield f"First I need to find a {goal.item}. I will search the likely places."
        elif action.startswith("take "):
            yield f"Here is a {goal.item}. I will take it."
        elif done in ("move", "put"):
            yield f"One is in place. Now I need a second {goal.item}."
        elif done == "take" and goal.type == LOOK:
            yield f"I hold the {goal.item}. Now I need to find a {goal.target} and use it."
        elif done == "take" and (treatment := goal.treatment):
            yield f"I hold the {goal.item}. Now I {treatment.verb} it with a {treatment.appliance}."
        elif done in ("take", "clean", "heat", "cool"):
            yield f"Now I bring the {goal.item} to a {goal.target}."
        else:
            yield ""
