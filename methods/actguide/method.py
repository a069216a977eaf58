"""Zero-RL's step, with guidance from each task's reference actions."""

from collections.abc import Mapping, Sequence
from random import Random
from typing import ClassVar

from pydantic import Field

from harness import SOLVER, Brief, Context, Method, Variant
from methods.actguide.diagnostics import log_guidance
from methods.actguide.guidance import Guidance, GuidanceSettings, Ladder
from methods.zero_rl import ZeroRLSettings, outcome

NOISE_SOURCES = 16


class ActGuideSettings(GuidanceSettings, ZeroRLSettings):
    noise: float = Field(0, ge=0, lt=1, description="The share of a plan that is irrelevant.")


class ActGuide(Method):
    """ActGuide-RL: GRPO that shows the least plan needed where every rollout fails."""

    settings_type = ActGuideSettings
    settings: ActGuideSettings
    needs = ("actions",)
    variants: ClassVar[Mapping[str, Variant]] = {
        "fixed_ratio": Variant("No search: a fixed share of each plan.", level="fixed"),
        "always_on": Variant("No fallback: every group is guided.", guide="always"),
        "no_mixed_policy": Variant("Guided rollouts train with their plan.", mixed_policy=False),
        "noise_10": Variant("A tenth of each plan is irrelevant.", noise=0.1),
        "noise_20": Variant("A fifth of each plan is irrelevant.", noise=0.2),
        "released": Variant(
            "As in the authors' code: few probes, then fresh rollouts replace the failed.",
            probes=2,
            max_rounds=5,
            lowest_level=0,
            merge=False,
            dual_clip=3.0,
        ),
    }

    async def step(self, context: Context) -> None:
        settings = self.settings
        tasks = context.draw_tasks(settings.tasks_per_step)
        briefs = [Brief(task, max_turns=settings.max_turns) for task in tasks]
        rollouts = await context.sample(SOLVER, briefs, settings.group_size)
        plans = [context.plan(context.reference_actions(task)) for task in tasks]
        if settings.noise:
            others = context.draw_tasks(NOISE_SOURCES, with_actions=True)
            pool = [a for task in others for a in context.plan(context.reference_actions(task))]
            plans = [add_noise(plan, pool, settings.noise, context.rng) for plan in plans]
        ladders = [Ladder(*parts, outcome) for parts in zip(briefs, plans, rollouts, strict=True)]
        groups = await Guidance(settings, context).train(ladders)
        log_guidance(context, ladders, groups)


def add_noise(
    plan: Sequence[str], pool: Sequence[str], rate: float, rng: Random
) -> tuple[str, ...]:
    """Inserts actions that the plan lacks, so that on average they are `rate` of the result."""
    irrelevant = [action for action in pool if action not in plan]
    noisy = []
    for action in plan:
        while irrelevant and rng.random() < rate:
            noisy.append(rng.choice(irrelevant))
        noisy.append(action)
    return tuple(noisy)
