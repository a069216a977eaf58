"""`appworld_lite`: a small world and its tasks, written by us and played by the same engine."""
