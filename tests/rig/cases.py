"""The reference cases: a machine, a model and a request, with simulated results to compare against."""

import json
from typing import NotRequired, TypedDict

from tests.rig.paths import PACKAGE_DIR


class Case(TypedDict):
    id: str
    machine: str
    model: str  # the stem of a file in MODELS_DIR
    layers: int
    moe: NotRequired[bool]
    ctx: int
    prompt: int
    gen: int
    cached: NotRequired[int]
    draft: NotRequired[str]  # the stem of the draft model, for which DRAFT stands in `best_flags`
    default_seconds: float  # llama-server given only the model and the context size
    best_seconds: float
    best_flags: str


def load_cases(file_name: str = "cases.json") -> list[Case]:
    cases: list[Case] = json.loads((PACKAGE_DIR / file_name).read_text(encoding="utf-8"))
    return cases
