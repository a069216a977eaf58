"""Keeps each episode on one replica, for the sake of its prefix cache."""

from collections.abc import Hashable, Sequence

SLACK = 8
"""How many episodes busier than the idlest a replica may get, for sharing a prompt."""


class Router:
    def __init__(self, replicas: int) -> None:
        self._episodes: list[dict[Hashable, int]] = [{} for _ in range(replicas)]
        """Of each replica, with the hashes of their prompts."""

    def place(self, episode: Hashable, tokens: Sequence[int]) -> int:
        for replica, episodes in enumerate(self._episodes):
            if episode in episodes:
                return replica
        prompt = hash(tuple(tokens))

        def cost(replica: int) -> tuple[int, bool]:
            shares = prompt in self._episodes[replica].values()
            return len(self._episodes[replica]) - SLACK * shares, shares

        replica = min(range(len(self._episodes)), key=cost)
        self._episodes[replica][episode] = prompt
        return replica

    def release(self, episode: Hashable) -> None:
        for episodes in self._episodes:
            episodes.pop(episode, None)
