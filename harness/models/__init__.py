"""Base models, their adapters and their chat templates."""
