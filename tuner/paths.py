"""Where the app keeps its data."""

import os
from pathlib import Path

import platformdirs


def data_dir() -> Path:
    moved = os.environ.get("GGUF_TUNER_HOME")
    return Path(moved).expanduser().absolute() if moved else platformdirs.user_data_path("gguf-tuner", appauthor=False)
