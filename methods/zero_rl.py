"""Zero-RL: reinforcement learning with no supervised start."""

from harness import SOLVER, Brief, Context, Episode, Group, Method, RolloutSettings


class ZeroRLSettings(RolloutSettings):
    """It has only those that every method shares."""


def outcome(episode: Episode) -> float:
    return float(episode.success)


class ZeroRL(Method):
    """GRPO on the benchmark's training tasks, rewarding success."""

    settings_type = ZeroRLSettings
    settings: ZeroRLSettings

    async def step(self, context: Context) -> None:
        tasks = context.draw_tasks(self.settings.tasks_per_step)
        briefs = [Brief(task, max_turns=self.settings.max_turns) for task in tasks]
        rollouts = await context.sample(SOLVER, briefs, self.settings.group_size)
        groups = [Group(episodes, [outcome(e) for e in episodes]) for episodes in rollouts]
        context.update(SOLVER, groups)
