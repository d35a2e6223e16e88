"""What the user asks for: the workload, and the options that stay folded away."""

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QCheckBox, QComboBox, QLineEdit, QWidget

from tuner.core.errors import InputError
from tuner.core.knobs import KNOBS
from tuner.core.options import EngineChoice, Goal, Options, OwnCommand
from tuner.core.workload import PRESETS
from tuner.llamacpp.context_size import is_left_to_the_server, workload_for, written_slots
from tuner.models.model import Model
from widgets.common.fields import Fold, NumberField, form
from widgets.common.layout import Card, Item, Paragraph, button, choice, column, plain_tip, row
from widgets.pages.setup_command import CommandBox
from widgets.pages.setup_knobs import KnobRanges

_ENGINES: dict[EngineChoice, str] = {
    "auto": "Automatic: one that can use the GPU",
    "server": "llama-server",
    "embedded": "Embedded llama.cpp",
}
_GOALS: dict[Goal, str] = {
    "request": "The quickest typical request",
    "tg": "The fastest generation",
    "pp": "The fastest prompt reading",
}


class OptionsForm(QWidget):
    changed = Signal()
    engine_changed = Signal()
    server_browse_requested = Signal()
    model_named = Signal(OwnCommand)  # by a pasted command

    def __init__(self) -> None:
        super().__init__()
        self._model: Model | None = None
        workload = self._workload_card()
        self.goal_fold, self.knobs_fold, self.engine_fold = self._goal_fold(), self._knobs_fold(), self._engine_fold()
        self.command = CommandBox()
        self.command_fold = Fold("Start from the command that you run now", self.command)
        self.command.changed.connect(self.changed)
        self.command.model_named.connect(self.model_named)
        self.command.program_named.connect(self._take_program)
        self.cpu_only = QCheckBox("Tune for the CPU alone")  # the page shows it beside the machine's GPUs
        self.cpu_only.setToolTip(plain_tip("The exported command then leaves the GPU idle, on any llama-server."))
        self.cpu_only.toggled.connect(self.changed)
        self.setLayout(column(self.command_fold, workload, self.goal_fold, self.knobs_fold, self.engine_fold, gap=8))
        for field in self.findChildren(NumberField):
            field.textChanged.connect(self.changed)
        for box in self.findChildren(QComboBox):
            box.currentIndexChanged.connect(self.changed)
        self.quantise.toggled.connect(self.changed)
        self.changed.connect(self._describe_workload)
        self._describe_workload()

    def _workload_card(self) -> Card:
        self.preset = choice("Use", {key: preset.title for key, preset in PRESETS.items()})
        self.ctx = NumberField("The context", "", "The most tokens that one conversation can hold.")
        self.users = NumberField("The number of users", "1", "How many conversations are served at the same time.")
        exact = "Fill in any of these three to tune for exactly that request instead of the preset's mix."
        self.prompt_tokens = NumberField("The prompt", "prompt", f"New tokens to read. {exact}")
        self.gen_tokens = NumberField("The reply", "reply", f"Tokens to generate. {exact}")
        self.cached_tokens = NumberField("The cached part", "cached", f"Tokens already in the cache. {exact}")
        self._workload = Paragraph(role="muted")
        fields: dict[str, Item] = {
            "Use": self.preset,
            "Context, tokens": self.ctx,
            "Users at once": self.users,
            "Own request, tokens": row(self.prompt_tokens, self.gen_tokens, self.cached_tokens, gap=6),
        }
        return Card("How you use it", form(fields), self._workload)

    def _goal_fold(self) -> Fold:
        self.goal = choice("Goal", _GOALS)
        floor = "Settings slower than this many tokens a second are passed over."
        self.min_pp = NumberField("The lowest prompt speed", "prompt", floor)
        self.min_tg = NumberField("The lowest generation speed", "generation", floor)
        fields: dict[str, Item] = {"Goal": self.goal, "At least, tokens/s": row(self.min_pp, self.min_tg, gap=6)}
        return Fold("Goal and lowest speeds", form(fields))

    def _knobs_fold(self) -> Fold:
        self.knobs, self.quantise = KnobRanges(), QCheckBox("Also try an 8-bit cache, which can lower quality")
        self.quantise.setToolTip(plain_tip(KNOBS["cache_type_k"].explanation))
        return Fold("Knobs and their ranges", self.knobs, self.quantise)

    def _engine_fold(self) -> Fold:
        self.engine = choice("Engine", _ENGINES)
        self.server = QLineEdit(placeholderText="the one that is found")
        self.server.setAccessibleName("Path of llama-server")
        browse = button("Choose…")
        self.budget = NumberField("The time budget", "about five minutes", "A hard limit on the whole run.")
        self.vram_reserve = NumberField(
            "The VRAM reserve", "more if the GPU drives a display", "Left free on each GPU for other programs."
        )
        fields: dict[str, Item] = {
            "Engine": self.engine,
            "llama-server": row(self.server, browse, gap=6),
            "Time budget, s": self.budget,
            "VRAM reserve, MiB": self.vram_reserve,
        }
        self.engine.currentIndexChanged.connect(self.engine_changed)
        self.server.editingFinished.connect(self._server_edited)
        browse.clicked.connect(self.server_browse_requested)
        return Fold("Engine, time and reserve", form(fields))

    def show_model(self, model: Model) -> None:
        self._model = model
        self.command.show_model(model.path)
        self._describe_workload()

    def show_server(self, path: str) -> None:
        self.server.setText(path)
        self.engine_fold.toggle.setChecked(True)
        self.engine_changed.emit()

    def engine_choice(self) -> tuple[EngineChoice, str | None]:
        return self.engine.currentData(), self.server.text().strip() or None

    def options(self, model: str) -> Options:
        """Raises InputError for text that is no number, or no command."""
        engine, server = self.engine_choice()
        users, command = self.users.number(), self.command.command()
        if users is None and command:
            users = written_slots(command)
        return Options(
            model=model,
            preset=self.preset.currentData(),
            ctx=self.ctx.number(),
            command=command,
            users=users,
            prompt_tokens=self.prompt_tokens.number(),
            gen_tokens=self.gen_tokens.number(),
            cached_tokens=self.cached_tokens.number(),
            goal=self.goal.currentData(),
            min_pp=self.min_pp.decimal(),
            min_tg=self.min_tg.decimal(),
            budget=self.budget.number(),
            vram_reserve=self.vram_reserve.number(),
            engine=engine,
            server=server,
            cpu_only=self.cpu_only.isChecked(),
            ranges=self.knobs.ranges(),
            allow_cache_quantisation=self.quantise.isChecked(),
        )

    def _describe_workload(self) -> None:
        try:
            asked = self.options("")
            workload = workload_for(asked, self._model)
        except InputError:  # perhaps half typed; the verdict reports it
            self._workload.set_message("")
            return
        self.users.setPlaceholderText(str(workload.users))
        if is_left_to_the_server(asked, self._model):
            self.ctx.setPlaceholderText("as your command gets")
            self._workload.set_message(
                "Your command leaves the context to llama-server, which is asked when tuning starts."
            )
        else:
            self.ctx.setPlaceholderText(f"{workload.ctx:,}")
            self._workload.set_message(f"{workload.describe()}.")

    def _take_program(self, program: str) -> None:
        self.server.setText(program)
        self.engine_changed.emit()

    def _server_edited(self) -> None:
        if self.server.isModified():
            self.server.setModified(False)
            self.engine_changed.emit()
