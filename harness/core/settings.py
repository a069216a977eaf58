"""The base of every typed group of settings."""

from types import NoneType
from typing import get_args

from pydantic import BaseModel, ConfigDict, model_validator


def is_unset(value: object) -> bool:
    """TOML has no null, so it is spelt as a word."""
    return value is None or (isinstance(value, str) and value.lower() in ("none", "null"))


class Settings(BaseModel):
    """Immutable, and strict about unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _read_none(cls, values: object) -> object:
        """Where a setting may be unset, and the word is not one of its choices."""
        if not isinstance(values, dict):
            return values
        read = dict(values)
        for key in (key for key in values if is_unset(values[key]) and key in cls.model_fields):
            kinds = get_args(cls.model_fields[key].annotation)
            if NoneType in kinds and not any(values[key] in get_args(kind) for kind in kinds):
                read[key] = None
        return read
