"""What works behind the Plan and Explain pages. Each question is a module with `open_page(desk)`."""

import functools
import importlib

from PySide6.QtCore import QObject, Signal
from PySide6.QtWidgets import QWidget

from app.gui.controllers.setup import SetupController
from app.gui.controllers.tune import RunController
from app.gui.workers import Bridge
from widgets.pages.workspace import Step, Workspace

_MODULES = {
    Step.PLAN: {"Memory and users": "memory", "Prompt length": "prompt_length"},
    Step.EXPLAIN: {
        "A log or command": "pasted",
        "Micro-batch": "ubatch",
        "CPU threads": "threads",
        "Batching": "batching",
    },
}


class QuestionPages(QObject):
    closing = Signal()  # long jobs must stop, because the window waits for them

    def __init__(
        self, workspace: Workspace, bridge: Bridge, setting_up: SetupController, running: RunController
    ) -> None:
        super().__init__(workspace)
        self.workspace, self.bridge, self.setting_up, self.running = workspace, bridge, setting_up, running
        for step, modules in _MODULES.items():
            workspace.questions[step].offer(
                {title: functools.partial(self._open, module) for title, module in modules.items()}
            )

    def _open(self, module: str) -> QWidget:
        page: QWidget = importlib.import_module(f"app.gui.controllers.{module}").open_page(self)
        return page
