"""Score files and run folders, without running anything."""

import json

import numpy as np


def score_text(grids, env="alfworld", split="valid_seen", protocol="", first_seed=0):
    """`grids` are [seeds, tasks, samples], by method."""
    lines = ["method,env,split,seed,task_id,sample,success,protocol"] + [
        f"{method},{env},{split},{first_seed + seed},task{task},{sample},{int(won)},{protocol}"
        for method, grid in grids.items()
        for (seed, task, sample), won in np.ndenumerate(grid)
    ]
    return "\n".join(lines) + "\n"


def score_file(path, grids, **options):
    path.write_text(score_text(grids, **options))
    return path


def grid(chance, seeds=1, draw=0):
    return np.random.default_rng(draw).random((seeds, 60, 4)) < chance


def run_folder(path, method, chance, seed=0, env="alfworld", protocol="turns=50", **settings):
    path.mkdir(parents=True)
    config = {"method": method, "env": env, "model": "nano", "seed": seed, "stages": []}
    manifest = {
        "format_version": 1,
        "label": method,
        "command": f"harness run --method {method} --seed {seed}",
        "config": config | {"eval": {"split": "valid_seen"}} | settings,
        "hashes": {"model": "ab" * 32},
        "versions": {"commit": "0123456789ab"},
    }
    (path / "manifest.json").write_text(json.dumps(manifest))
    cost = {"step": 7, "cost/sampled_tokens": 1000 * (seed + 1), "cost/seconds": 30}
    (path / "metrics.jsonl").write_text(json.dumps(cost) + "\n")
    where = {"env": env, "protocol": protocol, "first_seed": seed}
    score_file(path / "scores.csv", {method: grid(chance, draw=seed)}, **where)
    score_file(path / "base_scores.csv", {"base": grid(0.1, draw=seed)}, **where)
    return path
