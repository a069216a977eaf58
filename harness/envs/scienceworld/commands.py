"""The jar's own matcher, given only the verbs and the things that a command could mean."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from harness.envs.scienceworld.jvm import each, java, set_var

_ARTICLES = ("a", "an", "the")
_WIRING = ("terminal", "anode", "cathode")


class Trigger(NamedTuple):
    verbs: tuple[str, ...]
    pattern: Any
    action: Any
    takes_things: bool
    sees_everywhere: bool


def list_triggers(game: Any) -> list[Trigger]:
    return [
        Trigger(
            tuple(each(trigger.pattern().head().orElements())),
            trigger,
            action,
            trigger.pattern().length() > 1,
            bool(action.isOracleAction()),
        )
        for action in game.actionHandler().getActions()
        for trigger in each(action.triggers())
    ]


def find_matches(game: Any, triggers: list[Trigger], command: str) -> list[Any]:
    """What the jar's parser would find, though not in its order."""
    agent = game.agent()
    room = agent.getContainer().get()
    words = java("scienceworld.input.InputParser").tokenize(command.lower())
    line = " ".join(words)
    as_array = java("scienceworld.struct.EnvObject")[:]
    candidates: dict[bool, Any] = {}
    matches = []
    for verbs, pattern, action, takes_things, everywhere in triggers:
        if not line.startswith(verbs):
            continue
        if takes_things and everywhere not in candidates:
            roots = [game.universe()] if everywhere else [room, agent]
            candidates[everywhere] = as_array(list(_named_in(line, roots, room)))
        things = candidates[everywhere] if takes_things else as_array([])
        for match in game.inputParser().populate(
            words, action.paramSigList(), pattern, things, room
        ):
            set_var(match, "actionRequestDef", java("scala.Some")(action))
            match.varLUT().update("agent", agent)
            matches.append(match)
    return matches


def _named_in(line: str, roots: list[Any], room: Any) -> Iterator[Any]:
    """Every longer way to refer to a thing, as by its container, holds one of its bare names."""
    terminal = java("scienceworld.objects.electricalcomponent.Terminal")
    portal = java("scienceworld.objects.portal.Portal")
    wires = any(word in line for word in _WIRING)
    for root in roots:
        for thing in each(
            java("scienceworld.input.InputParser").collectAccessibleObjects(root, True)
        ):
            if wires or type(thing) is not terminal:  # two thirds of all things are terminals
                names = (
                    thing.getReferents(room) if isinstance(thing, portal) else thing.getReferents()
                )
                if any(name in line for name in _spellings(names.mkString("\n"))):
                    yield thing


@lru_cache(maxsize=16_384)
def _spellings(names: str) -> tuple[str, ...]:
    lines = (name.split() for name in names.lower().split("\n"))
    return tuple(" ".join(word for word in words if word not in _ARTICLES) for words in lines)
