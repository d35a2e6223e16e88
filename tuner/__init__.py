"""GGUF Tuner's Python API. Only what is named here is public.

for event in tuner.tune(tuner.Options(model="model.gguf", ctx=16384)):
    if isinstance(event, tuner.events.Finished):
        print(event.result.headline, event.result.argv)
"""

import importlib
from typing import TYPE_CHECKING, Any

from tuner import events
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
    from tuner.advice.attribution import attribute
    from tuner.advice.explain import Explanation, Finding, explain
    from tuner.advice.exploration import explore
    from tuner.advice.handoff.records import Handoff, HandoffOptions
    from tuner.advice.handoff.running import hand_off
    from tuner.advice.handoff.script import export_handoff
    from tuner.advice.plan.figures import Plan
    from tuner.advice.plan.planning import plan
    from tuner.advice.plan.report import plan_report
    from tuner.advice.plan.what_if import WhatIf
    from tuner.advice.probe.figures import ProbeReport
    from tuner.advice.probe.options import ProbeOptions
    from tuner.advice.probe.sweep import probe
    from tuner.advice.threads.measuring import measure_threads
    from tuner.advice.threads.records import ThreadScaling
    from tuner.advice.ubatch.reckoning import ubatch_chain
    from tuner.commands.pasted import read_command
    from tuner.commands.running import running_server, running_servers
    from tuner.doctor import examine
    from tuner.exports.formats import export_file, export_text, report
    from tuner.from_running import tune_running
    from tuner.models.discovery import find_models
    from tuner.releases.fetching import fetch
    from tuner.surveying import survey
    from tuner.tuning import prove, resume, tune

__all__ = [
    "Config", "Control", "Explanation", "Finding", "Handoff", "HandoffOptions", "InputError", "JobError", "Model",
    "Options", "Plan", "ProbeOptions", "ProbeReport", "Result", "Session", "Store", "ThreadScaling", "Trial",
    "TunerError", "WhatIf", "attribute", "events", "examine", "explain", "explore", "export_file", "export_handoff",
    "export_session", "export_text", "fetch", "find_models", "hand_off", "import_session", "measure_threads",
    "open_model", "plan", "plan_report", "probe", "prove", "read_command", "report", "resume", "running_server",
    "running_servers", "sample_model", "survey", "tune", "tune_running", "ubatch_chain",
]  # fmt: skip
# Imported on first use, since they would slow the start of the window and of every embedded trial.
_LAZY = {
    "advice.attribution": "attribute",
    "advice.exploration": "explore",
    "advice.explain": "Explanation Finding explain",
    "advice.handoff.records": "Handoff HandoffOptions",
    "advice.handoff.running": "hand_off",
    "advice.handoff.script": "export_handoff",
    "advice.plan.figures": "Plan",
    "advice.plan.planning": "plan",
    "advice.plan.report": "plan_report",
    "advice.plan.what_if": "WhatIf",
    "advice.probe.figures": "ProbeReport",
    "advice.probe.options": "ProbeOptions",
    "advice.probe.sweep": "probe",
    "advice.threads.measuring": "measure_threads",
    "advice.threads.records": "ThreadScaling",
    "advice.ubatch.reckoning": "ubatch_chain",
    "commands.pasted": "read_command",
    "commands.running": "running_server running_servers",
    "doctor": "examine",
    "exports.formats": "export_file export_text report",
    "from_running": "tune_running",
    "models.discovery": "find_models",
    "releases.fetching": "fetch",
    "surveying": "survey",
    "tuning": "prove resume tune",
}


def __getattr__(name: str) -> Any:
    for module, names in _LAZY.items():
        if name in names.split():
            return getattr(importlib.import_module(f"tuner.{module}"), name)
    raise AttributeError(f"module 'tuner' has no attribute {name!r}")
