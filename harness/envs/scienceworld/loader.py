"""Builds a world as the jar's own loader does, without making the other tasks' objects.

Three quarters of a stock load goes to building every variation of every task, family by family.
"""

from typing import Any, NamedTuple

from harness.envs.scienceworld.jvm import java, set_var

# In the jar's order, which decides the random draws and the ids that each family gets.
_FAMILIES = (
    *("ChangeOfState", "ElectricCircuit", "ElectricalConductivity", "ElectricalConductivity2"),
    *("FindLivingNonLiving", "GrowPlant", "ChemistryMix", "ChemistryMixPaint", "LifeSpan"),
    *("IdentifyLifeStages1", "IdentifyLifeStages2"),
    *("InclinedPlane1", "InclinedPlane2", "InclinedPlane3"),
    *("MendelianGenetics1", "MendelianGenetics2"),
    *("UseInstrumentThermometer", "UseInstrumentThermometer2", "UseInstrumentThermometer3"),
)


class Counters(NamedTuple):
    """The jar has one random generator and one counter of ids, for all its worlds."""

    seed: int
    next_id: int


class Loader:
    def __init__(self) -> None:
        self._random = getattr(java("scala.util.Random$"), "MODULE$")
        field = java("java.util.Random").class_.getDeclaredField("seed")
        field.setAccessible(True)
        self._seed = field.get(self._random.self())
        self._ids = java("util.UniqueIdentifier")
        self._maker = java("scienceworld.tasks.TaskMaker1")()
        self._family_of: dict[str, int] = {}
        self._starts: dict[int, list[Counters]] = {}
        """By variation: the counters before each family, and after the last."""

    def counters(self) -> Counters:
        return Counters(int(self._seed.get()), int(self._ids.count()))

    def restore(self, counters: Counters) -> None:
        self._seed.set(counters.seed)
        set_var(self._ids, "count", counters.next_id)

    def load(self, task: str, variation: int, simplifications: str) -> Any:
        starts = self._starts.get(variation) or self._trace(variation)
        self.restore(starts[self._family_of[task]])
        self._register(self._family_of[task])
        self.restore(starts[-1])
        self._random.setSeed(variation)
        scene = java("scienceworld.environments.EnvironmentMaker").mkKitchenEnvironment(variation)
        setup = self._maker.doTaskSetup(task, variation, scene._1(), scene._2())
        # The jar reports a bad variation or simplification as text.
        if setup._1().isEmpty():
            raise ValueError(setup._2())
        interface = java("scienceworld.runtime.AgentInterface")
        game = interface(scene._1(), scene._2(), setup._1().get(), simplifications)
        if game.isInErrorState():
            raise ValueError(game.getErrorStateMessage())
        return game

    def _trace(self, variation: int) -> list[Counters]:
        self._ids.reset()
        self._random.setSeed(variation)
        starts = [self.counters()]
        for family in range(len(_FAMILIES)):
            self._register(family)
            self._family_of |= dict.fromkeys(self._maker.getTaskList(), family)
            starts.append(self.counters())
        self._starts[variation] = starts
        return starts

    def _register(self, family: int) -> None:
        self._maker.tasks().clear()
        java(f"scienceworld.tasks.specifictasks.Task{_FAMILIES[family]}").registerTasks(self._maker)
