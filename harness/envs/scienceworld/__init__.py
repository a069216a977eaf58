"""ScienceWorld, on the official jar."""
