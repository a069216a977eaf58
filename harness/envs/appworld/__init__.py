"""AppWorld: the official package, in a runtime of its own, with the agent's code confined."""
