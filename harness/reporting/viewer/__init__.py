"""`harness view`: a local browser for a run's transcripts."""
