"""Which trial comes next, and the stages of a run."""
