"""ActGuide-RL: reference actions, shown as a plan, carry exploration where it stalls."""

from methods.actguide.method import ActGuide

__all__ = ["ActGuide"]
