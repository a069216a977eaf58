"""From a model's name to its folder and its identity."""

from functools import cache, partial
from pathlib import Path

from harness.core.downloads import fetch
from harness.core.errors import HarnessError
from harness.core.seeds import digest, file_hash

NANO = "nano"
PRETRAINING = "pretraining.json"
BUNDLED = Path(__file__).with_name("nano")
_FILES = ["*.json", "*.safetensors", "*.jinja", "*.txt", "*.model"]
_DEFINING = ["*config.json", "*token*.json", "vocab.*", "merges.txt", "*.model", "*.index.json"]


def model_folder(name: str) -> Path:
    """A local folder, or a model on the Hugging Face Hub."""
    folder = Path(name).expanduser()
    if not folder.is_dir():
        from huggingface_hub import snapshot_download

        attempt = partial(snapshot_download, name, allow_patterns=_FILES, ignore_patterns="*/*")
        folder = Path(fetch(f"the model {name!r}, which is not a folder", attempt))
    if not any(folder.glob("*.safetensors")) or not (folder / "config.json").is_file():
        raise HarnessError(f"The model {name!r} has no config.json with safetensors weights.")
    return folder


def is_nano(name: str) -> bool:
    """Also if it is a folder that `harness pretrain` made."""
    return name == NANO or (Path(name).expanduser() / PRETRAINING).is_file()


def weights_hash(folder: Path) -> str:
    paths = sorted(folder.glob("*.safetensors"))
    return digest([_hash_once(p.resolve(), (s := p.stat()).st_size, s.st_ctime_ns) for p in paths])


@cache
def _hash_once(path: Path, size: int, changed: int) -> str:
    """A sweep asks for each of its cells."""
    return file_hash(path)


def files_hash(folder: Path) -> str:
    """Of all else that makes the model: its configuration, its tokenizer and its end tokens."""
    paths = {path for pattern in _DEFINING for path in folder.glob(pattern) if path.is_file()}
    return digest({path.name: file_hash(path) for path in paths})


def template_hash(folder: Path) -> str:
    """Of both files in which a tokenizer may keep its chat template."""
    paths = (folder / "chat_template.jinja", folder / "tokenizer_config.json")
    return digest([file_hash(path) for path in paths if path.exists()])
