"""A virtual PC: a real llama.cpp over simulated GPUs, cores and RAM. README.md beside this file explains it."""

from tests.rig.building import BuildError, build
from tests.rig.cases import Case, load_cases
from tests.rig.machines import Machine, machine_named, powered_on
from tests.rig.paths import MODELS_DIR, REAL_DIR, SOURCE_DIR, TOOLS_DIR
from tests.rig.scoring import Score, score
from tests.rig.search import best

__all__ = [
    "MODELS_DIR",
    "REAL_DIR",
    "SOURCE_DIR",
    "TOOLS_DIR",
    "BuildError",
    "Case",
    "Machine",
    "Score",
    "best",
    "build",
    "load_cases",
    "machine_named",
    "powered_on",
    "score",
]
