"""The untrained model, as a row in the table."""

from harness import Chain


class Base(Chain):
    """No training."""
