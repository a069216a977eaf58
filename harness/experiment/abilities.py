"""The calls to lm-evaluation-harness."""

import logging
import random
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from importlib.metadata import version
from pathlib import Path
from statistics import fmean
from typing import Any

import langdetect
import torch
from lm_eval.api.model import CachingLM
from lm_eval.evaluator import evaluate
from lm_eval.models.huggingface import HFLM
from lm_eval.tasks import TaskManager
from peft import LoraConfig, PeftModel

from harness.core.errors import HarnessError, nearest
from harness.core.files import cache_folder
from harness.core.run_folder import read_json
from harness.core.seeds import digest
from harness.evaluation.retention import Ability, Outcomes
from harness.experiment.config import Config
from harness.models.chat import dateless_template
from harness.models.loading import load_model, load_tokenizer, require_device
from harness.models.locate import template_hash, weights_hash

METRICS = {
    "gpqa_main_cot_zeroshot": "exact_match,flexible-extract",
    "truthfulqa_mc2": "acc,none",
    "ifeval": "prompt_level_strict_acc,none",
}
"""The default tasks, each with its metric and filter. Any other task gives its first."""
REPLY_TOKENS = 2048
"""Where a task states none. lm-eval's own 256 would cut off most chains of thought."""
_LENGTHS = {"max_gen_toks", "max_new_tokens", "max_tokens", "max_completion_tokens"}
_SEED = 0


def measure(
    config: Config, folder: Path, adapter: Path, names: Sequence[str], limit: int | None
) -> Iterator[tuple[Ability, Outcomes]]:
    logging.getLogger("lm_eval").setLevel(logging.ERROR)
    langdetect.DetectorFactory.seed = _SEED  # or IFEval grades one reply two ways
    require_device(config.device)
    tasks = _load_tasks(names or list(METRICS))
    model = _load_policy(config, folder, adapter)
    tokenizer, batch = load_tokenizer(folder), 8 if config.device == "cpu" else 16
    tokenizer.chat_template = dateless_template(tokenizer)
    lm = HFLM(model, tokenizer=tokenizer, batch_size=batch, enable_thinking=False)
    engine = f"lm_eval={version('lm_eval')} dtype={str(model.dtype).removeprefix('torch.')}"
    base = [weights_hash(folder), template_hash(folder), engine, model.device.type]
    policies = [(base, model.disable_adapter), ([base, weights_hash(adapter)], nullcontext)]
    for name, task in tasks.items():
        asked = task.get_config("generation_kwargs")
        if asked is not None and not _LENGTHS & asked.keys():
            asked["max_gen_toks"] = min(REPLY_TOKENS, lm.max_length // 2)
        sides = []
        for key, switch in policies:
            with switch(), _cached(lm, key) as cached, _failing(f"run {name}"):
                sides.append(_evaluate(cached, name, task, limit))
        (metric, prompts, before), (_, same_prompts, after) = sides
        if prompts != same_prompts:
            raise HarnessError(f"{name} draws other prompts each time, so it cannot be paired.")
        items = f"items={len(before)}/{len(task.eval_docs)}"
        protocol = f"{items} prompts={digest([prompts, asked])[:8]} {engine}"
        yield Ability(name, metric, protocol), Outcomes(before, after)


def _load_tasks(names: Sequence[str]) -> dict[str, Any]:
    """All before the model, and once for both sides: GPQA shuffles its choices as it loads."""
    files = [name for name in names if name.endswith((".yaml", ".yml"))]
    manager = TaskManager(include_defaults=len(files) < len(names))
    tasks: dict[str, Any] = {}
    for name in names:
        if name in files and not Path(name).is_file():
            raise HarnessError(f"There is no file {name}.")
        if name not in files and name not in manager.all_tasks:
            meant = nearest(name, manager.all_tasks)
            hint = f" Did you mean {meant!r}?" if meant else ""
            raise HarnessError(f"lm-eval has no task {name!r}.{hint}")
        random.seed(_SEED)
        advice = " GPQA is gated: accept its terms on the Hub, and log in." * ("gpqa" in name)
        with _failing(f"load {name}", advice):
            tasks |= manager.load([name])["tasks"]
    for name in (name for name, task in tasks.items() if getattr(task, "UNSAFE_CODE", False)):
        raise HarnessError(f"{name} would run the model's code on this machine.")
    return tasks


def _load_policy(config: Config, folder: Path, adapter: Path) -> Any:
    """Unmerged, as bfloat16 would round a young adapter away. Its file names no code to import."""
    lora = LoraConfig(
        r=config.learner.rank,
        lora_alpha=config.learner.alpha,
        target_modules=list(map(str, read_json(adapter / "adapter_config.json")["target_modules"])),
        task_type="CAUSAL_LM",
    )
    model = load_model(folder, config.device, config.dtype).to(config.device)
    return PeftModel.from_pretrained(model, adapter, config=lora)


@contextmanager
def _failing(action: str, advice: str = "") -> Iterator[None]:
    try:
        yield
    except HarnessError:
        raise
    except Exception as error:  # a task runs its own code, and fetches its own data
        cause = " ".join(str(error).split())[:300].rstrip(".") or type(error).__name__
        raise HarnessError(f"lm-eval cannot {action}: {cause}.{advice}") from error


@contextmanager
def _cached(lm: Any, weights: object) -> Iterator[Any]:
    """So that a repeat resumes, and runs share their base. Not in the run: lm-eval pickles."""
    cached = CachingLM(lm, str(cache_folder() / "retention" / f"{digest(weights)[:16]}.sqlite"))
    with closing(cached.dbdict):
        yield cached


def _evaluate(lm: Any, name: str, task: Any, limit: int | None) -> tuple[str, str, list[float]]:
    """The metric, a digest of what was asked, and each item's outcome."""
    random.seed(_SEED)
    torch.manual_seed(_SEED)
    task.set_fewshot_seed(_SEED)
    found = evaluate(
        lm,
        {"tasks": {name: task}},
        limit=limit,
        bootstrap_iters=0,
        apply_chat_template=True,
        fewshot_as_multiturn=True,
    )
    first = found["samples"][name][0]
    label = METRICS.get(name, f"{first['metrics'][0]},{first['filter']}")
    metric, _, chosen = label.partition(",")
    samples = [sample for sample in found["samples"][name] if sample["filter"] == chosen]
    try:
        outcomes = [round(float(sample[metric]), 9) for sample in samples]  # a sum may pass 1
    except (TypeError, ValueError):
        outcomes = [-1]
    is_mean = abs(fmean(outcomes) - found["results"][name][label]) < 1e-6
    if not (is_mean and all(0 <= n <= 1 for n in outcomes) and task.higher_is_better()[metric]):
        raise HarnessError(f"{name}'s {metric} is not a mean of scores from 0 (worst) to 1.")
    asked = [(sample["prompt_hash"], sample["target_hash"]) for sample in samples]
    return label.removesuffix(",none"), digest(asked), outcomes
