"""Named LoRA adapters on one base. They are never merged into it."""

from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model, get_peft_model_state_dict, set_peft_model_state_dict
from safetensors.torch import load_file, save_file

from harness.core.seeds import derive_seed
from harness.core.types import AdapterVersion
from harness.models.backbone import Backbone

WEIGHTS = "adapter_model.safetensors"


class Adapters:
    def __init__(self, backbone: Backbone, rank: int, alpha: int, seed: int) -> None:
        self.backbone = backbone
        self._rank, self._alpha, self._seed = rank, alpha, seed
        self._peft: Any = None
        self._active: str | None = None
        self._versions: dict[str, int] = {}

    @property
    def names(self) -> list[str]:
        return list(self._versions)

    def current(self, name: str | None) -> AdapterVersion | None:
        """What to sample with. An adapter that was never updated is just the base."""
        return AdapterVersion(name, self._versions[name]) if name in self._versions else None

    def add(self, name: str) -> None:
        if name in self._versions:
            return
        first = next(iter(self._peft.peft_config.values())) if self._peft else None
        config = LoraConfig(
            r=self._rank,
            lora_alpha=self._alpha,
            target_modules=first.target_modules if first else "all-linear",
            task_type="CAUSAL_LM",
        )
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(derive_seed(self._seed, "adapter", name))
            if self._peft is None:
                self._peft = get_peft_model(self.backbone.model, config, _key(name)).eval()
            else:
                self._peft.add_adapter(_key(name), config)
        self._versions[name] = 0
        self._switch(name)

    def activate(self, name: str | None) -> None:
        """Make the backbone compute with this adapter, or with none."""
        if name != self._active:
            self._switch(name)

    def changed(self, name: str) -> None:
        """Give the adapter a new version, so that no cache from the old one is used."""
        self._versions[name] += 1

    def parameters(self, name: str) -> dict[str, torch.nn.Parameter]:
        named = self._peft.named_parameters()
        return {path: parameter for path, parameter in named if f".{_key(name)}." in path}

    def save(self, name: str, folder: Path) -> None:
        """In PEFT's own format."""
        config = self._peft.peft_config[_key(name)]
        config.base_model_name_or_path = self.backbone.model.name_or_path
        config.save_pretrained(str(folder))
        weights = get_peft_model_state_dict(
            self._peft, adapter_name=_key(name), save_embedding_layers=False
        )
        save_file(weights, folder / WEIGHTS, metadata={"format": "pt"})

    def load(self, name: str, folder: Path) -> None:
        self.add(name)
        set_peft_model_state_dict(self._peft, load_file(folder / WEIGHTS), _key(name))
        self.changed(name)

    def _switch(self, name: str | None) -> None:
        if name is None:
            self._peft.base_model.disable_adapter_layers()
        else:
            self._peft.base_model.enable_adapter_layers()
            self._peft.set_adapter(_key(name))
        self._active = name


def _key(name: str) -> str:
    """PEFT finds an adapter's weights by substring, so `model` or `lora` would be unsafe names."""
    return f"adapter_{name}_"
