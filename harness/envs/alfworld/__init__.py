"""ALFWorld: a PDDL engine, the official games, and generated ones."""
