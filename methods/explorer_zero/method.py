"""The alternation of proposer and solver."""

from collections.abc import Sequence
from functools import partial
from statistics import fmean

from pydantic import Field

from harness import SOLVER, Brief, Context, Episode, Group, Method, Settings
from methods.explorer_zero.dynamics import log_proposals, record_proposal
from methods.explorer_zero.proposal import Proposal, read_proposal
from methods.explorer_zero.rewards import ProposerReward, proposer_reward, solver_reward

PROPOSER = "proposer"
PROPOSAL_ROUNDS = 3


class ExplorerZeroSettings(Settings):
    loops: int = Field(4, ge=1, description="Each trains the proposer, then the solver.")
    proposer_share: float = Field(0.5, gt=0, lt=1, description="Of each loop's steps.")
    proposer_scenes: int = Field(16, ge=1, description="Groups in a proposer step.")
    solver_tasks: int = Field(16, ge=1, description="Groups in a solver step.")
    group_size: int = Field(16, ge=2)
    difficulty_rollouts: int = Field(8, ge=1, description="Solver tries that rate a proposal.")
    max_turns: int = Field(30, ge=2, description="For either role, in training.")
    subtask_bonus: float = Field(0.3, ge=0)
    action_bonus: float = Field(0.3, ge=0)


class ExplorerZero(Method):
    settings_type = ExplorerZeroSettings
    settings: ExplorerZeroSettings

    async def step(self, context: Context) -> None:
        if self.schedule(context.steps)[context.step] == PROPOSER:
            await self.train_proposer(context)
        else:
            await self.train_solver(context)

    def schedule(self, steps: int) -> list[str]:
        """Who trains at each step. A short run has fewer loops; each ends on the solver."""
        loops = max(1, min(self.settings.loops, steps // 2))
        roles = []
        for loop in range(loops):
            length = (loop + 1) * steps // loops - loop * steps // loops
            proposing = min(max(1, round(self.settings.proposer_share * length)), length - 1)
            roles += [PROPOSER] * proposing + [SOLVER] * (length - proposing)
        return roles

    async def train_proposer(self, context: Context) -> None:
        settings, size = self.settings, self.settings.group_size
        proposals = await self.propose(context, settings.proposer_scenes, size)
        attempts = await self.attempt(context, proposals, settings.difficulty_rollouts)
        terms = [
            proposer_reward(
                proposal, _success(tries) or 0, settings.subtask_bonus, settings.action_bonus
            )
            for proposal, tries in zip(proposals, attempts, strict=True)
        ]
        episodes, rewards = [p.episode for p in proposals], [sum(parts) for parts in terms]
        starts = range(0, len(proposals), size)
        context.update(
            PROPOSER, [Group(episodes[i : i + size], rewards[i : i + size]) for i in starts]
        )
        for name, values in zip(ProposerReward._fields, zip(*terms, strict=True), strict=True):
            context.log({f"proposer_reward/{name}": fmean(values)})

    async def train_solver(self, context: Context) -> None:
        wanted = self.settings.solver_tasks
        proposals: list[Proposal] = []
        for _ in range(PROPOSAL_ROUNDS):
            if (missing := wanted - sum(not p.rejection for p in proposals)) > 0:
                proposals += await self.propose(context, 2 * missing, 1)
        attempts = await self.attempt(context, proposals, self.settings.group_size, limit=wanted)
        groups = [
            Group(tries, [solver_reward(episode, proposal, context.states) for episode in tries])
            for proposal, tries in zip(proposals, attempts, strict=True)
            if tries
        ]
        context.update(SOLVER, groups)

    async def propose(self, context: Context, scenes: int, count: int) -> list[Proposal]:
        """`count` proposals in each of some training scenes, scene by scene."""
        states, turns = context.states, self.settings.max_turns
        briefs = [
            context.prompts.proposer_brief(scene, turns) for scene in context.draw_tasks(scenes)
        ]
        rollouts = await context.sample(PROPOSER, briefs, count)
        return [read_proposal(episode, states) for episodes in rollouts for episode in episodes]

    async def attempt(
        self, context: Context, proposals: Sequence[Proposal], count: int, limit: int | None = None
    ) -> list[list[Episode]]:
        """The solver's tries at each proposal: none if it is rejected, or past the limit."""
        accepted = [index for index, proposal in enumerate(proposals) if not proposal.rejection]
        tried = accepted[:limit]
        briefs = [self.solver_brief(context, proposals[index]) for index in tried]
        rollouts = dict(zip(tried, await context.sample(SOLVER, briefs, count), strict=True))
        attempts = [rollouts.get(index, []) for index in range(len(proposals))]

        log_proposals(context, proposals)
        for proposal, tries in zip(proposals, attempts, strict=True):
            record_proposal(context, proposal, _success(tries))
        if (success := _success([e for tries in attempts for e in tries])) is not None:
            context.log({"proposals_solved": success})
        return attempts

    def solver_brief(self, context: Context, proposal: Proposal) -> Brief:
        """The solver starts where the proposer did, and sees only the final description."""
        return Brief(
            proposal.episode.task,
            hidden=True,
            goal=proposal.task.description,
            until=partial(context.states.satisfies, proposal.task.checkpoint),
            max_turns=self.settings.max_turns,
        )


def _success(episodes: Sequence[Episode]) -> float | None:
    return fmean(episode.success for episode in episodes) if episodes else None
