"""Configuration, and the run that ties everything together."""
