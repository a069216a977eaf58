"""Named LoRA adapters on one base. Its own weights never change."""

import warnings
from itertools import count
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model, get_peft_model_state_dict, set_peft_model_state_dict
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from transformers.pytorch_utils import Conv1D

from harness.core.errors import HarnessError
from harness.core.seeds import derive_seed
from harness.core.types import AdapterVersion
from harness.models import cpu_lora
from harness.models.backbone import Backbone

WEIGHTS = "adapter_model.safetensors"
_START = "stage-start"


class Adapters:
    def __init__(self, backbone: Backbone, rank: int, alpha: int, seed: int) -> None:
        self.backbone = backbone
        self.start: str | None = None
        """The frozen adapter that the others start as, if that is not the base."""
        self._rank, self._alpha, self._seed = rank, alpha, seed
        # Not PEFT's "all-linear": that takes in experts and routers too, by rounding the adapter
        # into their weights on every pass.
        # Nor a vision or audio tower, which text never reaches.
        of_text = set(backbone.model.get_decoder().modules())
        self._targets = [
            path
            for path, module in backbone.model.named_modules()
            if isinstance(module, torch.nn.Linear | Conv1D)
            and module in of_text
            and module is not backbone.model.get_output_embeddings()
        ]
        self._towers = tuple(
            f"base_model.model.{path}."
            for path, module in backbone.model.base_model.named_modules(
                prefix=backbone.model.base_model_prefix
            )
            if isinstance(module, torch.nn.Linear) and module not in of_text
        )
        """Where a stored adapter may have weights that do nothing."""
        self._peft: Any = None
        self._active: str | None = None
        self._versions: dict[str, int] = {}
        self._changes = count(1)

    @property
    def names(self) -> list[str]:
        return [name for name in self._versions if name != self.start]

    def current(self, name: str | None) -> AdapterVersion | None:
        """What to sample with. None is the base; an adapter never updated is still the start."""
        if name is not None and name not in self._versions:
            name = self.start
        return None if name is None else AdapterVersion(name, self._versions[name])

    def restart(self, folder: Path) -> None:
        """Forget every adapter, and start each from this one."""
        self._versions.clear()
        self.start = None
        self.load(_START, folder)
        self.start = _START

    def add(self, name: str) -> None:
        if name in self._versions:
            return
        if self._peft is None or _key(name) not in self._peft.peft_config:
            self._create(name)
        if self.start:
            set_peft_model_state_dict(self._peft, self._weights(self.start), _key(name))
        self.changed(name)
        self._switch(name)

    def activate(self, name: str | None) -> None:
        """Make the backbone compute with this adapter, or with none."""
        if name != self._active:
            self._switch(name)

    def changed(self, name: str) -> None:
        """Give the adapter a new version, so that no cache from the old one is used."""
        self._versions[name] = next(self._changes)
        if name == self._active:
            self._switch(name)

    def parameters(self, name: str) -> dict[str, torch.nn.Parameter]:
        named = self._peft.named_parameters()
        return {path: parameter for path, parameter in named if f".{_key(name)}." in path}

    def save(self, name: str, folder: Path) -> None:
        """In PEFT's own format."""
        config = self._peft.peft_config[_key(name)]
        config.base_model_name_or_path = self.backbone.model.name_or_path
        config.save_pretrained(str(folder))
        (folder / WEIGHTS).write_bytes(save(self._weights(name), metadata={"format": "pt"}))

    def load(self, name: str, folder: Path) -> None:
        self.add(name)
        try:
            weights = load_file(folder / WEIGHTS)
        except SafetensorError as error:
            raise HarnessError(f"Cannot read {folder / WEIGHTS}: {error}") from error
        weights = {k: v for k, v in weights.items() if not k.startswith(self._towers)}
        # PEFT would quietly leave out whatever does not fit.
        found, wanted = ({k: v.shape for k, v in w.items()} for w in (weights, self._weights(name)))
        if found != wanted:
            raise HarnessError(
                f"{folder} is not a rank-{self._rank} adapter on all of this model's linear layers."
            )
        set_peft_model_state_dict(self._peft, weights, _key(name))
        self.changed(name)

    def _create(self, name: str) -> None:
        config = LoraConfig(
            r=self._rank,
            lora_alpha=self._alpha,
            target_modules=self._targets,
            task_type="CAUSAL_LM",
        )
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(derive_seed(self._seed, "adapter", name))
            if self._peft is None:
                self._peft = get_peft_model(self.backbone.model, config, _key(name)).eval()
            else:
                self._peft.add_adapter(_key(name), config)

    def _weights(self, name: str) -> dict[str, torch.Tensor]:
        weights: dict[str, torch.Tensor] = get_peft_model_state_dict(
            self._peft, adapter_name=_key(name), save_embedding_layers=False
        )
        return weights

    def _switch(self, name: str | None) -> None:
        if name is None:
            self._peft.base_model.disable_adapter_layers()
        else:
            self._peft.base_model.enable_adapter_layers()
            self._peft.set_adapter(_key(name))
        if self.backbone.device.type == "cpu":
            cpu_lora.switch(self._peft, name and _key(name))
        self._active = name

    def remove(self, name: str) -> None:
        with warnings.catch_warnings(action="ignore"):  # that the adapter was active
            self._peft.delete_adapter(_key(name))
        del self._versions[name]
        self._switch(None)


def _key(name: str) -> str:
    """PEFT finds an adapter's weights by substring, so `model` or `lora` would be unsafe names."""
    return f"adapter_{name}_"
