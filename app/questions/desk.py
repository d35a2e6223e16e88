"""What works behind the Plan and Explain pages. Each question is a module with `open_page(desk)`."""

import functools
import importlib

from PySide6.QtCore import QObject, Signal
from PySide6.QtWidgets import QWidget

from app.bridge import Bridge
from app.running import Running
from app.setting_up import SettingUp
from widgets.workspace import Step, Workspace

_MODULES = {
    Step.PLAN: {"Memory and users": "memory", "Prompt length": "prompt_length"},
    Step.EXPLAIN: {
        "A log or command": "pasted",
        "Micro-batch": "ubatch",
        "CPU threads": "threads",
        "Batching": "batching",
    },
}


class Desk(QObject):
    closing = Signal()  # long jobs must stop, because the window waits for them

    def __init__(self, workspace: Workspace, bridge: Bridge, setting_up: SettingUp, running: Running) -> None:
        super().__init__(workspace)
        self.workspace, self.bridge, self.setting_up, self.running = workspace, bridge, setting_up, running
        for step, modules in _MODULES.items():
            workspace.questions[step].offer(
                {title: functools.partial(self._open, module) for title, module in modules.items()}
            )

    def _open(self, module: str) -> QWidget:
        page: QWidget = importlib.import_module(f"app.questions.{module}").open_page(self)
        return page
