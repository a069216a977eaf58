"""Loads a base model and its tokenizer."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, GenerationConfig
from transformers.utils import logging

from harness.core.errors import HarnessError
from harness.models.backbone import Backbone


def load_backbone(folder: Path, device: str = "cpu", dtype: str = "auto") -> Backbone:
    require_device(device)
    return Backbone(load_model(folder, device, dtype).to(device))


def require_device(device: str) -> None:
    if device.startswith("cuda") and not torch.cuda.is_available():
        raise HarnessError(f"The device is {device!r}, but torch finds no CUDA GPU.")


def load_model(folder: Path, device: str, dtype: str, *, values: bool = True) -> Any:
    """Frozen, in the device's precision, and not yet on it. Without values it takes no memory."""
    logging.disable_progress_bar()
    with _reading(folder):
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
        if dtype == "auto":
            half = device != "cpu" or (config.dtype == torch.bfloat16 and _cpu_has_bfloat16())
            dtype = "bfloat16" if half else "float32"
        options = {"dtype": getattr(torch, dtype), "trust_remote_code": False}
        if values:
            model = AutoModelForCausalLM.from_pretrained(folder, use_safetensors=True, **options)
            return model.requires_grad_(False)
        with torch.device("meta"):
            return AutoModelForCausalLM.from_config(config, **options).requires_grad_(False)


def load_tokenizer(folder: Path) -> Any:
    with _reading(folder):
        return AutoTokenizer.from_pretrained(folder, trust_remote_code=False)


def end_tokens(folder: Path) -> list[int]:
    """Those at which the model's makers end a reply. Their ways of sampling are never taken."""
    if not (folder / "generation_config.json").is_file():
        return []
    with _reading(folder):
        ends = GenerationConfig.from_pretrained(folder).eos_token_id
    return [ends] if isinstance(ends, int) else list(ends or ())


def _cpu_has_bfloat16() -> bool:
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


@contextmanager
def _reading(folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, SafetensorError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise HarnessError(f"Cannot load the model in {folder}: {reason}") from error
