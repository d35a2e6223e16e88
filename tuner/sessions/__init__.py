"""Keeping a run: the store, and session files."""
