"""The alternation of proposer and solver."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import ClassVar, Literal

from pydantic import Field

from harness import SOLVER, Brief, Context, Episode, Group, Method, Settings, Task, Variant
from methods.explorer_zero.dynamics import log_proposals, record_proposal
from methods.explorer_zero.proposal import Proposal, read_one_shot, read_proposal
from methods.explorer_zero.rewards import Bonuses, ProposerReward, proposer_reward, solver_reward

PROPOSER = "proposer"
PROPOSAL_ROUNDS = 3


class ExplorerZeroSettings(Settings):
    loops: int = Field(4, ge=1, le=1024, description="Each trains the proposer, then the solver.")
    proposer_share: float = Field(0.5, gt=0, lt=1, description="Of each loop's steps.")
    proposer_scenes: int = Field(16, ge=1, le=4096, description="Groups in a proposer step.")
    solver_tasks: int = Field(16, ge=1, le=4096, description="Groups in a solver step.")
    group_size: int = Field(16, ge=2, le=1024, description="For either role.")
    difficulty_rollouts: int = Field(
        8, ge=1, le=1024, description="Solver tries that rate a proposal."
    )
    max_turns: int = Field(30, ge=2, description="For either role, in training.")
    subtask_bonus: float = Field(0.3, ge=0, description="To the proposer, for each subtask.")
    action_bonus: float = Field(0.3, ge=0, description="Likewise, for each type of action.")
    bonus_cap: float | None = Field(None, ge=0, description="On each of the two bonuses.")
    proposer: Literal["subtasks", "interactive", "one_shot"] = Field(
        "subtasks", description="It acts and declares subtasks; only acts; or only writes."
    )
    train_proposer: bool = Field(True, description="If not, every step is the solver's.")
    subtask_reward: bool = Field(True, description="Pay a failed solver for its subtasks.")
    shuffle_rewards: bool = Field(False, description="Permute each group's rewards.")


class ExplorerZero(Method):
    """Explorer-Zero: self-play, in which a proposer's own trajectory verifies the solver."""

    settings_type = ExplorerZeroSettings
    settings: ExplorerZeroSettings
    needs = ("states",)
    rollout_names: ClassVar[Mapping[str, str]] = {"tasks_per_step": "solver_tasks"}
    variants: ClassVar[Mapping[str, Variant]] = {
        "no_subtasks": Variant("The proposer declares no subtasks.", proposer="interactive"),
        "one_shot": Variant("The proposer writes a task without acting.", proposer="one_shot"),
        "binary_reward": Variant("Subtasks earn the solver nothing.", subtask_reward=False),
        "frozen_proposer": Variant("The proposer is only prompted.", train_proposer=False),
        "capped": Variant("No bonus can outweigh difficulty.", bonus_cap=0.5),
        "shuffled_rewards": Variant("A control: rewards are permuted.", shuffle_rewards=True),
    }

    async def step(self, context: Context) -> None:
        share = self.settings.proposer_share
        phase = context.phase([share, 1 - share] * self.settings.loops)
        if self.settings.train_proposer and phase % 2 == 0:
            await self.train_proposer(context)
        else:
            await self.train_solver(context)

    async def train_proposer(self, context: Context) -> None:
        settings, size = self.settings, self.settings.group_size
        proposals = await self.propose(context, settings.proposer_scenes, size)
        attempts = await self.attempt(context, proposals, settings.difficulty_rollouts, probe=True)
        bonuses = Bonuses(settings.subtask_bonus, settings.action_bonus, settings.bonus_cap)
        terms = [
            proposer_reward(proposal, _success(tries) or 0, bonuses)
            for proposal, tries in zip(proposals, attempts, strict=True)
        ]
        episodes, rewards = [p.episode for p in proposals], [sum(parts) for parts in terms]
        starts = range(0, len(proposals), size)
        groups = [Group(episodes[i : i + size], rewards[i : i + size]) for i in starts]
        self.update(context, PROPOSER, groups)
        for name, values in zip(ProposerReward._fields, zip(*terms, strict=True), strict=True):
            context.log({f"proposer_reward/{name}": fmean(values)})

    async def train_solver(self, context: Context) -> None:
        wanted = self.settings.solver_tasks
        proposals: list[Proposal] = []
        for _ in range(PROPOSAL_ROUNDS):
            if (missing := wanted - sum(not p.rejection for p in proposals)) > 0:
                proposals += await self.propose(context, 2 * missing, 1)
        attempts = await self.attempt(context, proposals, self.settings.group_size, limit=wanted)
        pairs = zip(proposals, attempts, strict=True)
        await self.update_solver(context, [(proposal, tries) for proposal, tries in pairs if tries])

    async def update_solver(
        self, context: Context, tried: Sequence[tuple[Proposal, list[Episode]]]
    ) -> None:
        groups = [
            Group(tries, [self.solver_reward(context, proposal, episode) for episode in tries])
            for proposal, tries in tried
        ]
        self.update(context, SOLVER, groups)

    def solver_reward(self, context: Context, proposal: Proposal, episode: Episode) -> float:
        paid = proposal.subtasks if self.settings.subtask_reward else ()
        return solver_reward(episode, paid, context.states)

    def update(self, context: Context, role: str, groups: Sequence[Group]) -> None:
        if self.settings.shuffle_rewards:
            shuffle = context.rng.sample
            groups = [Group(g.episodes, shuffle(g.rewards, len(g.rewards))) for g in groups]
        context.update(role, groups)

    async def propose(self, context: Context, scenes: int, count: int) -> list[Proposal]:
        """`count` proposals in each of some training scenes, scene by scene."""
        briefs = [self.proposer_brief(context, scene) for scene in context.draw_tasks(scenes)]
        rollouts = await context.sample(PROPOSER, briefs, count)
        read = read_one_shot if self.settings.proposer == "one_shot" else read_proposal
        return [read(episode, context.states) for episodes in rollouts for episode in episodes]

    async def attempt(
        self,
        context: Context,
        proposals: Sequence[Proposal],
        count: int,
        limit: int | None = None,
        *,
        probe: bool = False,
    ) -> list[list[Episode]]:
        """The solver's tries at each proposal: none if it is rejected, or past the limit."""
        accepted = [index for index, proposal in enumerate(proposals) if not proposal.rejection]
        tried = accepted[:limit]
        briefs = [
            replace(self.solver_brief(context, proposals[index]), probe=probe) for index in tried
        ]
        rollouts = dict(zip(tried, await context.sample(SOLVER, briefs, count), strict=True))
        attempts = [rollouts.get(index, []) for index in range(len(proposals))]

        log_proposals(context, proposals)
        for proposal, tries in zip(proposals, attempts, strict=True):
            record_proposal(context, proposal, _success(tries))
        if (success := _success([e for tries in attempts for e in tries])) is not None:
            context.log({"proposals_solved": success})
        return attempts

    def proposer_brief(self, context: Context, scene: Task) -> Brief:
        prompts, kind = context.prompts, self.settings.proposer
        if kind == "one_shot":
            return prompts.one_shot_brief(scene)
        return prompts.proposer_brief(scene, self.settings.max_turns, subtasks=kind == "subtasks")

    def solver_brief(self, context: Context, proposal: Proposal) -> Brief:
        """The solver starts where the proposer did, and sees only the final description."""
        return Brief(
            proposal.episode.task,
            hidden=True,
            goal=proposal.task.description,
            until=partial(context.states.satisfies, proposal.task.checkpoint),
            max_turns=self.settings.max_turns,
            subtask_reward=partial(
                solver_reward, subtasks=proposal.subtasks, states=context.states
            ),
        )


def _success(episodes: Sequence[Episode]) -> float | None:
    return fmean(episode.success for episode in episodes) if episodes else None
