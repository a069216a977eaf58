"""Furnishes a floor plan with objects, and sets a goal in it."""

from functools import cache
from random import Random

from harness.envs.alfworld.catalogue import Catalogue, Room
from harness.envs.alfworld.goals import LOOK, PLACE_TWO, TREATMENTS, Goal

LAMP = "DeskLamp"
_FIXED_ON = {
    LAMP: ("CoffeeTable", "Desk", "Dresser", "Shelf", "SideTable"),
    "HousePlant": ("CoffeeTable", "CounterTop", "DiningTable", "Dresser", "Shelf", "SideTable"),
    "Television": ("CoffeeTable", "DiningTable", "Dresser", "SideTable", "TVStand"),
}
"""Things that cannot be picked up, which the wheel's tables therefore leave out."""
_ALWAYS_HAS_DOOR = ("Fridge", "Microwave")
_DOOR_SHARE = 0.85  # of the other kinds that can have one, as in the official training games
_COPIES = (1, 1, 2, 2, 3)


class Generator:
    def __init__(self) -> None:
        self._catalogue = Catalogue()
        self.goals = cache(self._goals)

    def _goals(self, floor_plan: int, task_type: str) -> list[tuple[str, str]]:
        """The (item, target) pairs for which the room has a solvable, unsolved task."""
        room = self._catalogue.room(floor_plan)
        present = [kind for kind in room.object_kinds if self._places(room, kind)]
        items = [kind for kind in present if kind not in _FIXED_ON]
        if task_type == LOOK:
            return [(item, LAMP) for item in items] if LAMP in present else []
        if treatment := TREATMENTS.get(task_type):
            if all(
                receptacle.kind.lower() != treatment.appliance for receptacle in room.receptacles
            ):
                return []
            items = [item for item in items if item in self._catalogue.abilities[treatment.able]]
        return [
            (item, target)
            for item in items
            if len(places := self._places(room, item)) > 1
            for target in places
        ]

    def game(self, floor_plan: int, goal: Goal, rng: Random) -> dict[str, str]:
        """The content of a `game.tw-pddl`."""
        catalogue = self._catalogue
        room = catalogue.room(floor_plan)
        objects = {"agent1": "agent", "loc_bar_middle": "location"}
        objects |= {f"{kind}Type": "rtype" for kind in catalogue.holds}
        objects |= {f"{kind}Type": "otype" for kind in (*room.object_kinds, "Knife", "ButterKnife")}
        facts = ["atLocation agent1 loc_bar_middle"]

        for receptacle in room.receptacles:
            objects |= {receptacle.id: "receptacle", receptacle.location: "location"}
            facts.append(f"receptacleType {receptacle.id} {receptacle.kind}Type")
            facts.append(f"receptacleAtLocation {receptacle.id} {receptacle.location}")
            if receptacle.kind in _ALWAYS_HAS_DOOR or (
                receptacle.kind in catalogue.openable and rng.random() < _DOOR_SHARE
            ):
                facts.append(f"openable {receptacle.id}")

        for kind in room.object_kinds:
            places = self._places(room, kind)
            if not places:
                continue
            traits = [name for name, kinds in catalogue.abilities.items() if kind in kinds]
            traits += ["isReceptacleObject"] if kind in catalogue.movable else []
            copies = 1
            if kind not in _FIXED_ON:
                facts += [f"canContain {place}Type {kind}Type" for place in places]
                traits.append("pickupable")
                copies = rng.choice(_COPIES)
            if kind.lower() == goal.item:
                copies = max(copies, 2 if goal.type == PLACE_TWO else 1)
                if not goal.treatment:
                    places = [place for place in places if place.lower() != goal.target]
            for number in range(copies):
                name, place = f"{kind}_bar_{number}", rng.choice(places)
                home = rng.choice([r for r in room.receptacles if r.kind == place])
                objects[name] = "object"
                facts += [f"objectType {name} {kind}Type", f"inReceptacle {name} {home.id}"]
                facts.append(f"objectAtLocation {name} {home.location}")
                facts += [f"{trait} {name}" for trait in traits]

        declared = " ".join(f"{name} - {kind}" for name, kind in objects.items())
        initial = " ".join(f"({fact})" for fact in facts)
        sentence = rng.choice(goal.sentences())
        return {
            "pddl_domain": catalogue.domain,
            "grammar": catalogue.grammar.replace("UNKNOWN GOAL.", sentence),
            "pddl_problem": (
                f"(define (problem lite) (:domain alfred) (:objects {declared})\n"
                f"(:init {initial})\n(:goal {goal.pddl()}))"
            ),
        }

    def _places(self, room: Room, item: str) -> list[str]:
        """The kinds of receptacle in the room where the item can be."""
        kinds = sorted({receptacle.kind for receptacle in room.receptacles})
        if item in _FIXED_ON:
            return [kind for kind in kinds if kind in _FIXED_ON[item]]
        return [kind for kind in kinds if item in self._catalogue.holds[kind]]
