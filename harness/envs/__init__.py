"""Environments: one interface, and the worlds behind it."""
