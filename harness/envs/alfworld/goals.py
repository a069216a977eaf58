"""ALFWorld's six types of task: their folder names, their wording and their PDDL."""

from dataclasses import dataclass
from typing import NamedTuple, Self

PLACE = "pick_and_place_simple"
PLACE_TWO = "pick_two_obj_and_place"
LOOK = "look_at_obj_in_light"


class Treatment(NamedTuple):
    verb: str
    appliance: str
    quality: str

    @property
    def able(self) -> str:
        return f"{self.verb}able"


TREATMENTS = {
    "pick_clean_then_place_in_recep": Treatment("clean", "sinkbasin", "clean"),
    "pick_heat_then_place_in_recep": Treatment("heat", "microwave", "hot"),
    "pick_cool_then_place_in_recep": Treatment("cool", "fridge", "cool"),
}
TASK_TYPES = (PLACE, PLACE_TWO, LOOK, *TREATMENTS)


@dataclass(frozen=True)
class Goal:
    type: str
    item: str
    target: str
    """The kind of receptacle, or of lamp."""

    @classmethod
    def of_task(cls, task_id: str) -> Self:
        task_type, item, _, target, _ = task_id.split("/")[1].lower().split("-")
        return cls(task_type, item, target)

    @property
    def treatment(self) -> Treatment | None:
        return TREATMENTS.get(self.type)

    def sentences(self) -> tuple[str, str]:
        """The two ways in which ALFWorld words this goal."""
        item, target = self.item, self.target
        if self.treatment:
            verb, _, quality = self.treatment
            return (
                f"put a {quality} {item} in {target}.",
                f"{verb} some {item} and put it in {target}.",
            )
        if self.type == LOOK:
            return f"look at {item} under the {target}.", f"examine the {item} with the {target}."
        if self.type == PLACE_TWO:
            return f"put two {item} in {target}.", f"find two {item} and put them in {target}."
        return f"put a {item} in {target}.", f"put some {item} on {target}."

    def pddl(self) -> str:
        variables = "?o - object ?r - receptacle"
        facts = f"(objectType ?o {self.item}Type)"
        if self.type == LOOK:
            variables += " ?lamp - object ?a - agent ?l - location"
            facts += (
                f" (holds ?a ?o) (objectType ?lamp {self.target}Type) (isToggled ?lamp)"
                " (inReceptacle ?lamp ?r) (receptacleAtLocation ?r ?l) (atLocation ?a ?l)"
            )
        else:
            facts += f" (inReceptacle ?o ?r) (receptacleType ?r {self.target}Type)"
        if self.treatment:
            facts += f" (is{self.treatment.quality} ?o)"
        if self.type == PLACE_TWO:
            variables += " ?o2 - object"
            facts += f" (objectType ?o2 {self.item}Type) (inReceptacle ?o2 ?r) (not (= ?o ?o2))"
        return f"(exists ({variables}) (and {facts}))"


def floor_plan(task_id: str) -> int:
    return int(task_id.split("/")[1].rpartition("-")[2])
