"""Seeds and digests that are the same on every machine."""

import hashlib
import json
from pathlib import Path


def digest(value: object) -> str:
    """The SHA-256 of a JSON-serialisable value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def derive_seed(*parts: int | str) -> int:
    """An independent seed for each distinct path, so that no generator state needs saving."""
    return int(digest(parts)[:15], 16)
