"""Each family of environments has its own `nano`: bundled, or else made on first use."""

from pathlib import Path

from harness.core.files import cache_folder, once
from harness.envs.base import Environment, NanoRecipe
from harness.experiment.config import make_environment
from harness.models.locate import BUNDLED, NANO, model_folder


def locate_model(name: str, env: Environment) -> Path:
    return nano_folder(env.nano) if name == NANO else model_folder(name)


def nano_folder(recipe: NanoRecipe) -> Path:
    bundled = BUNDLED / recipe.name
    return bundled if bundled.is_dir() else cache_folder() / "nano" / recipe.name


async def ensure_nano(recipe: NanoRecipe) -> None:
    with once(nano_folder(recipe), f"{recipe.env}'s nano") as made:
        if made:
            from harness.experiment.pretrain import pretrain

            with make_environment(recipe.env, recipe.settings) as env:
                await pretrain(env, made, recipe.steps, seed=0)
