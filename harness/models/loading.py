"""Loads a base model and its tokenizer."""

from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.utils import logging

from harness.core.errors import HarnessError
from harness.models.backbone import Backbone


def load_backbone(folder: Path, device: str = "cpu", dtype: str = "auto") -> Backbone:
    if device.startswith("cuda") and not torch.cuda.is_available():
        raise HarnessError(f"The device is {device!r}, but torch finds no CUDA GPU.")
    if dtype == "auto":
        dtype = "float32" if device == "cpu" else "bfloat16"
    logging.disable_progress_bar()
    model = _load(AutoModelForCausalLM, folder, dtype=getattr(torch, dtype))
    return Backbone(model.requires_grad_(False).to(device))


def load_tokenizer(folder: Path) -> Any:
    return _load(AutoTokenizer, folder)


def _load(loader: Any, folder: Path, **options: object) -> Any:
    try:
        return loader.from_pretrained(folder, trust_remote_code=False, **options)
    except (OSError, ValueError, SafetensorError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise HarnessError(f"Cannot load the model in {folder}: {reason}") from error
