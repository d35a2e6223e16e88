"""Checks the tuner against a real GPU, offline and in under 8 minutes, and writes one report."""
