"""Each family of environments has its own `nano`: bundled, or else made on first use."""

import sys
from pathlib import Path

from filelock import FileLock

from harness.core.files import cache_folder
from harness.envs.base import Environment, NanoRecipe
from harness.experiment.config import make_environment
from harness.models.locate import BUNDLED, NANO, model_folder


def locate_model(name: str, env: Environment) -> Path:
    return nano_folder(env.nano) if name == NANO else model_folder(name)


def nano_folder(recipe: NanoRecipe) -> Path:
    bundled = BUNDLED / recipe.name
    return bundled if bundled.is_dir() else cache_folder() / "nano" / recipe.name


async def ensure_nano(recipe: NanoRecipe) -> None:
    folder = nano_folder(recipe)
    if folder.exists():
        return
    from harness.experiment.pretrain import pretrain

    folder.parent.mkdir(exist_ok=True)
    with FileLock(folder.with_name(f"{folder.name}.lock")):
        if not folder.exists():
            print(f"Making {recipe.env}'s nano, once, in {folder}", file=sys.stderr)
            with make_environment(recipe.env, recipe.settings) as env:
                await pretrain(env, folder, recipe.steps, seed=0)
