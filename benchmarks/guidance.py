"""What ActGuide's search does for training groups that all fail, at the untrained model.

The control makes the same search with no plan shown, since more tries alone rescue some groups.
"""

import argparse
import tempfile
from collections import Counter
from dataclasses import replace

from scipy.stats import binomtest

import harness
from methods.actguide.guidance import Guidance, GuidanceSettings, Ladder
from methods.zero_rl import outcome

GROUP_SIZE, MAX_TURNS, TASKS_PER_STEP = 8, 30, 64
counts: Counter[str] = Counter()


class Blank(Ladder):
    def at(self, level: int) -> harness.Brief:
        return self.brief


class Measure(harness.Method):
    async def step(self, context: harness.Context) -> None:
        tasks = context.draw_tasks(TASKS_PER_STEP)
        briefs = [harness.Brief(task, max_turns=MAX_TURNS) for task in tasks]
        rollouts = await context.sample(harness.SOLVER, briefs, GROUP_SIZE)
        failed = [
            (brief, context.reference_actions(brief.task), episodes)
            for brief, episodes in zip(briefs, rollouts, strict=True)
            if not any(episode.success for episode in episodes)
        ]
        counts.update(groups=len(briefs), failed=len(failed))
        guidance = Guidance(GuidanceSettings(), context)
        for name, kind in (("guided", Ladder), ("control", Blank)):
            ladders = [kind(*parts, outcome) for parts in failed]
            ladders = [replace(x, untried=guidance.levels(len(x.plan))) for x in ladders]
            await guidance.search(ladders)
            counts[name] += sum(not guidance.group(ladder).collapsed for ladder in ladders)
            counts[f"{name} rollouts"] += sum(ladder.searched for ladder in ladders)


def share(part: str, whole: str) -> str:
    low, high = binomtest(counts[part], counts[whole]).proportion_ci(method="wilson")
    rate = counts[part] / counts[whole]
    return f"{counts[part]} of {counts[whole]}, {rate:.1%} (95% interval {low:.1%} to {high:.1%})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", default="alfworld_lite")
    parser.add_argument("--batches", type=int, default=8, help=f"of {TASKS_PER_STEP} tasks")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as out:
        settings = {"eval": {"tasks": 1, "samples": 1, "curve_points": 0}}
        harness.run(Measure, env=arguments.env, steps=arguments.batches, out=out, settings=settings)
    print(f"Groups that all fail: {share('failed', 'groups')}")
    for name in ("guided", "control") if counts["failed"] else ():
        rollouts = counts[f"{name} rollouts"] / counts["failed"]
        print(f"Informative, {name}: {share(name, 'failed')}; {rollouts:.1f} rollouts a group")


if __name__ == "__main__":
    main()
