"""GGUF Tuner's Python API. Only what is named here is public.

for event in tuner.tune(tuner.Options(model="model.gguf", ctx=16384)):
    if isinstance(event, tuner.events.Finished):
        print(event.result.headline, event.result.argv)
"""

import importlib
from typing import TYPE_CHECKING, Any

from tuner import events
from tuner.commands.export import export_file, export_text, report
from tuner.commands.knobs import Config
from tuner.control import Control
from tuner.errors import InputError, JobError, TunerError
from tuner.models.model import Model, open_model
from tuner.models.sample import sample_model
from tuner.options import Options
from tuner.records import Result, Trial
from tuner.sessions.archive import export_session, import_session
from tuner.sessions.session import Session
from tuner.sessions.store import Store

if TYPE_CHECKING:
    from tuner.preparation import survey
    from tuner.tuning import prove, resume, tune

__all__ = [
    "Config", "Control", "InputError", "JobError", "Model", "Options", "Result", "Session", "Store", "Trial",
    "TunerError", "events", "export_file", "export_session", "export_text", "import_session", "open_model", "prove",
    "report", "resume", "sample_model", "survey", "tune",
]  # fmt: skip
# These bring scipy, which would slow the start of the window and of every embedded trial.
_LAZY = {"survey": "tuner.preparation", "prove": "tuner.tuning", "resume": "tuner.tuning", "tune": "tuner.tuning"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'tuner' has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY[name]), name)
