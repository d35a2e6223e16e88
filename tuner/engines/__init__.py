"""The processes that run a model."""
