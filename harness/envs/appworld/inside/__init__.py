"""What runs inside AppWorld's own Python, and every use of that package's internals.

A worker (`engine`) forks two children for an episode. The `shell` runs the agent's code, confined,
and has never held any task's data. The `world` holds the databases and the ground truth, and has
only ever seen API calls. The worker carries the calls from one to the other.
"""
