"""A scripted player that has to search for things, as an agent does."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from random import Random

from harness.core.types import Call
from harness.envs.alfworld.engine import Game, kind_of
from harness.envs.alfworld.goals import LOOK, PLACE_TWO, Goal, Treatment
from harness.envs.alfworld.prompts import ACT

type Priors = Counter[tuple[str, str]]
"""How often each kind of object starts in each kind of receptacle."""

SEARCH_TURNS = 32
"""After this many turns a demonstration goes straight to the object, so that it always fits."""


def count_priors(games: Iterable[Game]) -> Priors:
    return Counter(
        (kind_of(item), kind_of(place))
        for game in games
        for item, place in game.start["inreceptacle"]
    )


class PlayOver(Exception):
    """The game is won, the turns are used up, or nothing is left to try."""


class Player:
    """Plays without mistakes. Things are referred to by their raw ids."""

    max_turns = 50

    def __init__(self, game: Game, priors: Priors, rng: Random) -> None:
        self.game = game
        self.priors = priors
        self.rng = rng
        self.facts = game.start
        self.calls: list[Call] = []
        self.effective: list[str] = []
        """The commands that the game carried out."""
        self.can_win = True
        self.facing: str | None = None
        self.seen: list[str] = []
        """The receptacles looked into so far."""
        self.receptacles = sorted(
            (receptacle for receptacle, _ in game.start["receptacleatlocation"]), reverse=True
        )
        self._put = "move {} to {}" if "move" in game.rules.by_verb else "put {} in/on {}"

    def demonstrate(self, goal: Goal) -> tuple[str, ...]:
        with suppress(PlayOver):
            self.pursue(goal)
        return tuple(self.effective)

    def pursue(self, goal: Goal) -> None:
        """Carry on toward the goal from wherever play has got to."""
        if goal.type == LOOK:
            if not self.held():
                self.fetch(goal.item)
            self.light(goal.target)
            return
        destination = self.first(goal.target)
        for _ in range(2 if goal.type == PLACE_TWO else 1):
            item = self.held() or self.fetch(goal.item, None if goal.treatment else destination)
            if goal.treatment and (item,) not in self.facts[f"is{goal.treatment.quality}"]:
                self.treat(item, goal.treatment)
            self.deliver(item, destination)

    def fetch(self, kind: str, avoid: str | None = None) -> str:
        item, place = self.find(kind, avoid)
        self.do("take {} from {}", item, place)
        return item

    def light(self, kind: str) -> None:
        self.do("use {}", self.find(kind)[0])

    def treat(self, item: str, treatment: Treatment) -> None:
        appliance = self.first(treatment.appliance)
        self.walk(appliance)
        self.do(treatment.verb + " {} with {}", item, appliance)

    def deliver(self, item: str, place: str) -> None:
        self.walk(place)
        self.open(place)
        self.do(self._put, item, place)

    def held(self) -> str | None:
        return next((item for _, item in self.facts["holds"]), None)

    def find(self, kind: str, avoid: str | None = None) -> tuple[str, str]:
        """Search until an object of this kind is in view; give it, and where it is."""
        while True:
            place = self.next_place(kind, avoid)
            self.look_into(place)
            if found := self.notice(kind, place):
                return found, place

    def next_place(self, kind: str, avoid: str | None) -> str:
        """Where one was seen, or else the likeliest place not yet searched."""
        places = [place for place in self.receptacles if place != avoid]
        known = self.seen if len(self.calls) < SEARCH_TURNS else places
        for place in reversed(known):
            if place != avoid and self.contents(place, kind):
                return place
        unseen = [place for place in places if place not in self.seen]
        if not unseen:
            raise PlayOver
        return self.choose(unseen, self.likelihoods(kind, unseen))

    def likelihoods(self, kind: str, places: list[str]) -> list[float]:
        copies = Counter(map(kind_of, self.receptacles))
        return [(self.priors[kind, kind_of(p)] + 0.1) / copies[kind_of(p)] for p in places]

    def choose(self, places: list[str], likelihoods: list[float]) -> str:
        return places[likelihoods.index(max(likelihoods))]

    def notice(self, kind: str, place: str) -> str | None:
        return next(iter(self.contents(place, kind)), None)

    def look_into(self, place: str) -> None:
        arrived = self.walk(place)
        if not self.open(place) and not arrived:
            self.do("examine {}", place)
        self.seen.append(place)

    def walk(self, place: str) -> bool:
        """False if nothing happened, as when two receptacles share a location."""
        if place == self.facing:
            return True
        self.facing = place
        return self.do("go to {}", place)

    def open(self, place: str) -> bool:
        closed = (place,) in self.facts["openable"] and (place,) not in self.facts["opened"]
        return closed and self.do("open {}", place)

    def contents(self, place: str, kind: str | None = None) -> list[str]:
        rows = self.facts["inreceptacle"].index((1,)).get((place,), ())
        return sorted(item for (item,) in rows if kind in (None, kind_of(item)))

    def first(self, kind: str) -> str:
        for place in self.receptacles:
            if kind_of(place) == kind:
                return place
        raise PlayOver

    def do(self, template: str, *entities: str) -> bool:
        command = template.format(*(self.game.names[entity] for entity in entities))
        self.call(Call(ACT.name, command))
        before, self.facts = self.facts, self.game.step(self.facts, command)[1]
        if self.facts is before:
            return False
        self.effective.append(command)
        if self.can_win and self.game.won(self.facts):
            raise PlayOver
        return True

    def call(self, call: Call) -> None:
        if len(self.calls) >= self.max_turns:
            raise PlayOver
        self.calls.append(call)
