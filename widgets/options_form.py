"""What the user asks for: the workload, and the advanced options."""

import re

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QComboBox, QFormLayout, QLineEdit, QWidget

from tuner.errors import InputError
from tuner.models.model import Model
from tuner.options import EngineChoice, Options
from tuner.workload import PRESETS, make_workload
from widgets.parts import Card, Item, Label, Paragraph, button, column, holding, plain_tip, row

_ENGINES: dict[EngineChoice, str] = {
    "auto": "llama-server if there is one, else embedded",
    "server": "llama-server",
    "embedded": "Embedded llama.cpp",
}
# Separators count only between thousands, so that "1,5" is refused rather than read as 15.
_WHOLE_NUMBER = re.compile(r"-?([0-9]{1,12}|[0-9]{1,3}([, ][0-9]{3}){1,3})")


class NumberField(QLineEdit):
    """Left empty, it leaves the choice to the tuner. The tuner also judges the range, and says what it is."""

    def __init__(self, name: str, placeholder: str, explanation: str) -> None:
        super().__init__(placeholderText=placeholder)
        self.setAccessibleName(name)
        self.setToolTip(plain_tip(explanation))
        self.setMinimumWidth(60)

    def number(self) -> int | None:
        text = self.text().strip()
        if text and not _WHOLE_NUMBER.fullmatch(text):
            raise InputError(
                f"{self.accessibleName()} cannot be {text[:40]!r}. Give a whole number, or leave it empty."
            )
        return int(re.sub("[, ]", "", text)) if text else None


class OptionsForm(QWidget):
    engine_changed = Signal()
    server_browse_requested = Signal()

    def __init__(self) -> None:
        super().__init__()
        self._model: Model | None = None
        self.setLayout(column(self._workload_card(), self._advanced_card()))
        self._preview()

    def _workload_card(self) -> Card:
        self.preset = QComboBox()
        for key, preset in PRESETS.items():
            self.preset.addItem(preset.title, key)
        self.ctx = NumberField("The context", "", "The most tokens that one conversation can hold.")
        self.users = NumberField("The number of users", "1", "How many conversations are served at the same time.")
        exact = "Fill in any of these three to tune for exactly that request instead of the preset's mix."
        self.prompt_tokens = NumberField("The prompt", "prompt", f"New tokens to read. {exact}")
        self.gen_tokens = NumberField("The reply", "reply", f"Tokens to generate. {exact}")
        self.cached_tokens = NumberField("The cached part", "cached", f"Tokens already in the cache. {exact}")
        self._workload = Paragraph(role="muted")
        request = self.prompt_tokens, self.gen_tokens, self.cached_tokens
        self.preset.currentIndexChanged.connect(self._preview)
        for field in (self.ctx, self.users, *request):
            field.textChanged.connect(self._preview)
        fields: dict[str, Item] = {
            "Use": self.preset,
            "Context, tokens": self.ctx,
            "Users at once": self.users,
            "Own request, tokens": row(*request, gap=6),
        }
        return Card("How you use it", _form(fields), self._workload)

    def _advanced_card(self) -> Card:
        self.engine = QComboBox()
        self.engine.setMinimumWidth(120)
        for choice, title in _ENGINES.items():
            self.engine.addItem(title, choice)
        self.server = QLineEdit(placeholderText="the one on PATH")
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
        self._advanced = holding(_form(fields))
        self.fold = button("", "fold")
        self.fold.setCheckable(True)
        self.fold.toggled.connect(self._unfold)
        self._unfold(False)
        self.engine.currentIndexChanged.connect(self.engine_changed)
        self.server.editingFinished.connect(self._server_edited)
        browse.clicked.connect(self.server_browse_requested)
        return Card("", self.fold, self._advanced)

    def show_model(self, model: Model) -> None:
        self._model = model
        self._preview()

    def show_server(self, path: str) -> None:
        self.server.setText(path)
        self.fold.setChecked(True)
        self.engine_changed.emit()

    def engine_choice(self) -> tuple[EngineChoice, str | None]:
        return self.engine.currentData(), self.server.text().strip() or None

    def options(self, model: str) -> Options:
        """Raises InputError for text that is no number."""
        engine, server = self.engine_choice()
        users = self.users.number()
        return Options(
            model=model,
            preset=self.preset.currentData(),
            ctx=self.ctx.number(),
            users=1 if users is None else users,
            prompt_tokens=self.prompt_tokens.number(),
            gen_tokens=self.gen_tokens.number(),
            cached_tokens=self.cached_tokens.number(),
            budget=self.budget.number(),
            vram_reserve=self.vram_reserve.number(),
            engine=engine,
            server=server,
        )

    def _preview(self) -> None:
        try:
            asked = self.options("")
            counts = asked.prompt_tokens, asked.gen_tokens, asked.cached_tokens
            trained = self._model.trained_context if self._model else 0
            workload = make_workload(trained, asked.preset, asked.ctx, asked.users, *counts)
        except InputError:  # perhaps half typed; Tune reports it
            self._workload.say("")
        else:
            self.ctx.setPlaceholderText(f"{workload.ctx:,}")
            self._workload.say(f"{workload.describe()}.")

    def _unfold(self, unfolded: bool) -> None:
        self.fold.setText(f"{'▾' if unfolded else '▸'} Advanced options")
        self._advanced.setVisible(unfolded)

    def _server_edited(self) -> None:
        if self.server.isModified():
            self.server.setModified(False)
            self.engine_changed.emit()


def _form(fields: dict[str, Item]) -> QFormLayout:
    form = QFormLayout()
    form.setContentsMargins(0, 0, 0, 0)
    form.setVerticalSpacing(8)
    form.setFieldGrowthPolicy(QFormLayout.FieldGrowthPolicy.AllNonFixedFieldsGrow)
    for name, field in fields.items():
        label = Label(name, "muted")
        label.setMinimumWidth(136)
        form.addRow(label, row(field))
    return form
