"""How much of a pretrained model's play a protocol reads, and how much the world carries out.

python benchmarks/real_models.py --env alfworld --set agent.admissible=true --proposer
"""

import argparse
import asyncio
import json
from collections import Counter
from pathlib import Path

from harness import Brief
from harness.evaluation.protocol import subset
from harness.experiment.api import flags
from harness.experiment.config import resolve
from harness.experiment.layers import parse_assignments
from harness.experiment.runtime import Runtime
from methods.explorer_zero.proposal import read_proposal


def play(runtime, scenes, turns, proposer):
    """On training tasks, at the protocol's temperature."""
    agent = runtime.agent
    tasks = subset(agent.env.tasks(agent.env.splits.train), 3 * scenes)[::3][:scenes]
    briefs = [
        agent.view.roles.proposer_brief(task, turns) if proposer else Brief(task, max_turns=turns)
        for task in tasks
    ]
    policy = runtime.policy(None, evaluating=True)
    return asyncio.run(agent.run_all(briefs, range(len(briefs)), policy))


def counts(episodes, env, proposer):
    turns = [turn for episode in episodes for turn in episode.turns]
    actions = [turn for turn in turns if turn.call and turn.call.tool == env.action.name]
    found = {
        "replies": len(turns),
        "read": sum(turn.call is not None for turn in turns),
        "actions": len(actions),
        "carried_out": sum(turn.acted for turn in actions),
        "stops": Counter(episode.stop for episode in episodes),
    }
    if proposer:
        proposals = [read_proposal(episode, env.state_model()) for episode in episodes]
        found["proposals"] = Counter(proposal.rejection or "accepted" for proposal in proposals)
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM3-3B")
    parser.add_argument("--env", default="alfworld")
    parser.add_argument("--protocol")
    parser.add_argument("--episodes", type=int, default=4)
    parser.add_argument("--turns", type=int, default=6)
    parser.add_argument("--proposer", action="store_true")
    parser.add_argument("--set", action="append", metavar="KEY=VALUE")
    parser.add_argument("--transcripts", type=Path, help="A JSON file to write them to.")
    options = parser.parse_args()
    named = {key: getattr(options, key) for key in ("model", "env", "protocol")}
    config = resolve(flags(parse_assignments(options.set), method="base", **named))
    with config.environment() as env:
        episodes = play(Runtime(config, env), options.episodes, options.turns, options.proposer)
        print(json.dumps(counts(episodes, env, options.proposer)))
    if options.transcripts:
        options.transcripts.write_text(json.dumps([e.transcript() for e in episodes], indent=1))


if __name__ == "__main__":
    main()
