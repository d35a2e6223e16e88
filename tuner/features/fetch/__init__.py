"""Downloading the official llama-server that suits this PC. It starts in fetching.py."""
