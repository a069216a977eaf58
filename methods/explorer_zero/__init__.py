"""Explorer-Zero: self-play in which a proposer's own trajectory verifies the solver."""

from methods.explorer_zero.method import ExplorerZero

__all__ = ["ExplorerZero"]
