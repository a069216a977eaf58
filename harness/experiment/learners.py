"""Loads a run's model and adapters into a learner."""

from pathlib import Path

from harness.experiment.config import Config
from harness.models.adapters import Adapters
from harness.models.loading import load_backbone
from harness.models.locate import NANO
from harness.training.learner import Learner


def load_learner(config: Config, model: Path) -> Learner:
    backbone = load_backbone(model, config.device, config.dtype)
    if config.model != NANO:  # so that adapters name their base, not its place in a cache
        backbone.model.name_or_path = config.model
    adapters = Adapters(backbone, config.learner.rank, config.learner.alpha, config.seed)
    return Learner(adapters, config.learner)
