"""Signs that a run will learn nothing, each with an example and the likely mend."""

import sys
from collections.abc import Mapping, Sequence

from harness.core.types import Episode, Group, StopReason, invalid_share

PATIENCE = 3
"""How many times in a row a symptom must show. An update or two may collapse by chance."""


def failing_actions(episodes: Sequence[Episode]) -> str | None:
    """If most turns did nothing, their commonest cause."""
    turns = [turn for episode in episodes for turn in episode.turns]
    invalid = [turn for turn in turns if turn.invalid]
    ended = sum(episode.stop is StopReason.TOKEN_LIMIT for episode in episodes)
    cut = [turn for turn in invalid if turn.cut_off]
    unread = [turn for turn in invalid if not turn.call and not turn.cut_off]
    failed = [turn for turn in invalid if turn.call]
    if 2 * ended > len(episodes):
        return (
            f"{ended} of {len(episodes)} episodes ended on a reply that was too long, such as "
            f"{_quote(cut[0].reply)}. Raise agent.max_reply_tokens."
        )
    # By episode, or a few that are stuck for many turns would speak for all.
    if 2 * sum(invalid_share([episode]) for episode in episodes) <= len(episodes):
        return None
    most = max(cut, unread, failed, key=len)
    count, (example, *_) = f"{len(most)} of {len(turns)}", most
    if example.call:
        return (
            f"{count} actions were not carried out, such as {_quote(example.call.argument)}, which "
            f"was answered with {_quote(example.observation)}. Begin with sft, or try a protocol "
            "with examples or admissible commands."
        )
    if example.cut_off:
        return (
            f"{count} replies were too long, such as {_quote(example.reply)}. "
            "Raise agent.max_reply_tokens, or begin with sft."
        )
    return (
        f"{count} replies could not be read, such as {_quote(example.reply)}. "
        "Try another --protocol or agent.format, or begin with sft."
    )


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
    """Warns once of each subject."""

    def __init__(self) -> None:
        self._streaks: dict[str, int] = {}

    def tell(self, subject: str, symptom: str | None) -> None:
        """At once."""
        if symptom and self._streaks.get(subject, 0) < PATIENCE:
            self._streaks[subject] = PATIENCE
            warn(symptom)

    def see(self, symptoms: Mapping[str, str | None]) -> None:
        """Of those that last."""
        for subject, symptom in symptoms.items():
            if (streak := self._streaks.get(subject, 0)) < PATIENCE:
                self._streaks[subject] = streak + 1 if symptom else 0
                if symptom and streak + 1 == PATIENCE:
                    warn(f"for {PATIENCE} steps now, {symptom}")


def _quote(text: str) -> str:
    return repr(text[:120] + "..." * (len(text) > 120))
