"""Signs that a run will learn nothing, each with an example and the likely mend."""

import sys
from collections.abc import Mapping, Sequence

from harness.core.types import Episode, Group, StopReason

PATIENCE = 3
"""How many times in a row a symptom must show. An update or two may collapse by chance."""


def unreadable_replies(episodes: Sequence[Episode]) -> str | None:
    turns = [turn for episode in episodes for turn in episode.turns]
    unread = [turn for turn in turns if turn.call is None]
    cut = [episode for episode in episodes if episode.stop is StopReason.TOKEN_LIMIT]
    if 2 * len(cut) > len(episodes):
        return (
            f"{len(cut)} of {len(episodes)} episodes ended on a reply that was too long, such as "
            f"{_quote(cut[0].turns[-1].reply)}. Raise agent.max_reply_tokens."
        )
    if 2 * len(unread) > len(turns):
        return (
            f"{len(unread)} of {len(turns)} replies could not be read, such as "
            f"{_quote(unread[0].reply)}. Try another agent.format, or begin with sft."
        )
    return None


def all_collapsed(adapter: str, groups: Sequence[Group]) -> str | None:
    if not all(group.collapsed for group in groups):
        return None
    example, mend = groups[0].episodes[0], "a larger group_size, or harder tasks"
    if not any(reward for group in groups for reward in group.rewards):
        mend = "a larger group_size or max_turns, actguide, or sft first"
    return (
        f"every group of the {adapter} has equal rewards, so it gets no gradient. For example, all "
        f"{len(groups[0].rewards)} episodes of {example.task.id} earned {groups[0].rewards[0]:g}; "
        f"the first ended with {example.stop}. Try {mend}."
    )


def warn(symptom: str) -> None:
    print(f"Warning: {symptom}", file=sys.stderr)


class Watch:
    """Warns once of each subject whose symptom lasts."""

    def __init__(self) -> None:
        self._streaks: dict[str, int] = {}

    def see(self, symptoms: Mapping[str, str | None]) -> None:
        for subject, symptom in symptoms.items():
            if (streak := self._streaks.get(subject, 0)) < PATIENCE:
                self._streaks[subject] = streak + 1 if symptom else 0
                if symptom and streak + 1 == PATIENCE:
                    warn(f"for {PATIENCE} steps now, {symptom}")


def _quote(text: str) -> str:
    return repr(text[:120] + "..." * (len(text) > 120))
