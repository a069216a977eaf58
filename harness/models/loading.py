"""Loads a base model and its tokenizer."""

from pathlib import Path
from typing import Any

import torch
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
    model: Any = AutoModelForCausalLM.from_pretrained(
        folder, dtype=getattr(torch, dtype), trust_remote_code=False
    )
    return Backbone(model.requires_grad_(False).to(device))


def load_tokenizer(folder: Path) -> Any:
    return AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
