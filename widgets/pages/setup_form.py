"""The form of the Set up page. Each control edits one field of Options, and the form keeps nothing of its own."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from PySide6.QtCore import Signal, SignalInstance
from PySide6.QtWidgets import QCheckBox, QComboBox, QLineEdit, QWidget

from tuner.core.errors import InputError
from tuner.core.knobs import KNOBS
from tuner.core.options import EngineChoice, Goal, Options
from tuner.core.typed import read_count, read_mib, read_seconds, read_tokens_per_s
from tuner.core.workload import PRESETS, Workload
from widgets.common.controls import Fold, NumberField, button, combo_box, form_layout
from widgets.common.layout import STRETCH, LayoutItem, column, row
from widgets.common.text import Card, Label, Paragraph, plain_tip
from widgets.pages.setup_command import CommandBox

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
_KNOBS_HELP = "Leave both ends empty and the tuner chooses. Fill in only the first to pin a knob to that value."


@dataclass(frozen=True)
class _Binding:
    """The way to read one option from its control, and to write it there. Reading may raise InputError."""

    read: Callable[[], Any]
    write: Callable[[Any], None]

    def shows(self, value: object) -> bool:
        try:
            return bool(self.read() == value)
        except InputError:
            return False


class OptionsForm(QWidget):
    option_edited = Signal(str, object)  # It carries the name of a field of Options, and its new value.
    option_refused = Signal(str, str)  # It carries the name, and why the text that was typed is no value.
    engine_chosen = Signal()  # The user has picked an engine, or has finished typing the path of one.

    def __init__(self) -> None:
        super().__init__()
        self._bindings: dict[str, _Binding] = {}
        self._is_writing = False
        self.command = CommandBox()
        self.command_fold = Fold("Start from the command that you run now", self.command)
        workload_card = self._make_workload_card()
        self.goal_fold = self._make_goal_fold()
        self.knobs_fold = self._make_knobs_fold()
        self.engine_fold = self._make_engine_fold()
        self.setLayout(
            column(self.command_fold, workload_card, self.goal_fold, self.knobs_fold, self.engine_fold, gap=8)
        )
        # The page places this box beside the machine's GPUs.
        self.cpu_only = QCheckBox("Tune for the CPU alone")
        self.cpu_only.setToolTip(plain_tip("The exported command then leaves the GPU idle, on any llama-server."))
        self._bind_check_box("cpu_only", self.cpu_only)

    def show_options(self, options: Options, keep: Collection[str] = ()) -> None:
        """Make the controls show the options, but leave the text of those that are named in `keep`."""
        self._is_writing = True
        for name, binding in self._bindings.items():
            value = getattr(options, name)
            # A control that already means this value is left alone, so that "2,048" stays as it was typed.
            if name not in keep and not binding.shows(value):
                binding.write(value)
        self._is_writing = False

    def show_workload(self, workload: Workload | None, is_context_left_to_server: bool = False) -> None:
        """Say what the options add up to, and show in the empty fields what they stand for."""
        if workload is None:
            self._workload.set_message("")
            return
        self.users.setPlaceholderText(str(workload.users))
        if is_context_left_to_server:
            self.ctx.setPlaceholderText("as your command gets")
            description = "Your command leaves the context to llama-server, which is asked when tuning starts."
        else:
            self.ctx.setPlaceholderText(f"{workload.ctx:,}")
            description = f"{workload.describe()}."
        self._workload.set_message(description)

    def _make_workload_card(self) -> Card:
        self.preset = combo_box("Use", {key: preset.title for key, preset in PRESETS.items()})
        self.ctx = NumberField("The context", "", "The most tokens that one conversation can hold.")
        self.users = NumberField("The number of users", "1", "How many conversations are served at the same time.")
        exact = "Fill in any of these three to tune for exactly that request instead of the preset's mix."
        self.prompt_tokens = NumberField("The prompt", "prompt", f"New tokens to read. {exact}")
        self.gen_tokens = NumberField("The reply", "reply", f"Tokens to generate. {exact}")
        self.cached_tokens = NumberField("The cached part", "cached", f"Tokens already in the cache. {exact}")
        self.text_file = QLineEdit(placeholderText="optional: a text or JSON Lines file")
        self.text_file.setAccessibleName("File of your own prompts")
        self.text_file.setToolTip(plain_tip("Trials ask these instead of our own text. They are never saved."))
        self.text_file_button = button("Choose…")
        self._workload = Paragraph(role="muted")
        self._bind_path("text_file", self.text_file)
        self._bind_combo_box("preset", self.preset)
        self._bind_number("ctx", self.ctx)
        self._bind_number("users", self.users)
        self._bind_number("prompt_tokens", self.prompt_tokens)
        self._bind_number("gen_tokens", self.gen_tokens)
        self._bind_number("cached_tokens", self.cached_tokens)
        fields: dict[str, LayoutItem] = {
            "Use": self.preset,
            "Context, tokens": self.ctx,
            "Users at once": self.users,
            "Own request, tokens": row(self.prompt_tokens, self.gen_tokens, self.cached_tokens, gap=6),
            "Own prompts": row(self.text_file, self.text_file_button, gap=6),
        }
        return Card("How you use it", form_layout(fields), self._workload)

    def _make_goal_fold(self) -> Fold:
        self.goal = combo_box("Goal", _GOALS)
        floor = "Settings slower than this many tokens a second are passed over."
        self.min_pp = NumberField("The lowest prompt speed", "prompt", floor)
        self.min_tg = NumberField("The lowest generation speed", "generation", floor)
        self._bind_combo_box("goal", self.goal)
        self._bind(
            "min_pp", self.min_pp.textChanged, lambda: self.min_pp.decimal(read_tokens_per_s), self.min_pp.show_number
        )
        self._bind(
            "min_tg", self.min_tg.textChanged, lambda: self.min_tg.decimal(read_tokens_per_s), self.min_tg.show_number
        )
        fields: dict[str, LayoutItem] = {"Goal": self.goal, "At least, tokens/s": row(self.min_pp, self.min_tg, gap=6)}
        return Fold("Goal and lowest speeds", form_layout(fields))

    def _make_knobs_fold(self) -> Fold:
        self.knobs = KnobRanges()
        self.quantise = QCheckBox("Also try an 8-bit cache, which can lower quality")
        self.quantise.setToolTip(plain_tip(KNOBS["cache_type_k"].explanation))
        self._bind("ranges", self.knobs.edited, self.knobs.ranges, self.knobs.show_ranges)
        self._bind_check_box("allow_cache_quantisation", self.quantise)
        return Fold("Knobs and their ranges", self.knobs, self.quantise)

    def _make_engine_fold(self) -> Fold:
        self.engine = combo_box("Engine", _ENGINES)
        self.server = QLineEdit(placeholderText="the one that is found")
        self.server.setAccessibleName("Path of llama-server")
        self.browse_button = button("Choose…")
        self.budget = NumberField("The time budget", "about five minutes", "A hard limit on the whole run.")
        self.vram_reserve = NumberField(
            "The VRAM reserve", "more if the GPU drives a display", "Left free on each GPU for other programs."
        )
        self._bind_combo_box("engine", self.engine)
        self._bind_path("server", self.server)
        self._bind(
            "budget", self.budget.textChanged, lambda: self.budget.decimal(read_seconds), self.budget.show_number
        )
        self._bind_number("vram_reserve", self.vram_reserve, read_mib)
        self.engine.currentIndexChanged.connect(self._on_engine_picked)
        self.server.editingFinished.connect(self._on_server_typed)
        fields: dict[str, LayoutItem] = {
            "Engine": self.engine,
            "llama-server": row(self.server, self.browse_button, gap=6),
            "Time budget, s": self.budget,
            "VRAM reserve, MiB": self.vram_reserve,
        }
        return Fold("Engine, time and reserve", form_layout(fields))

    def _bind(self, name: str, changed: SignalInstance, read: Callable[[], Any], write: Callable[[Any], None]) -> None:
        self._bindings[name] = _Binding(read, write)
        changed.connect(lambda: self._on_edited(name))

    def _bind_number(self, name: str, control: NumberField, read: Callable[[str, str], int] = read_count) -> None:
        self._bind(name, control.textChanged, lambda: control.number(read), control.show_number)

    def _bind_path(self, name: str, field: QLineEdit) -> None:
        self._bind(name, field.textChanged, lambda: field.text().strip() or None, field.setText)

    def _bind_check_box(self, name: str, box: QCheckBox) -> None:
        self._bind(name, box.toggled, box.isChecked, box.setChecked)

    def _bind_combo_box(self, name: str, box: QComboBox) -> None:
        self._bind(name, box.currentIndexChanged, box.currentData, lambda key: box.setCurrentIndex(box.findData(key)))

    def _on_edited(self, name: str) -> None:
        if self._is_writing:
            return
        try:
            value = self._bindings[name].read()
        except InputError as error:
            self.option_refused.emit(name, str(error))
        else:
            self.option_edited.emit(name, value)

    def _on_engine_picked(self) -> None:
        if not self._is_writing:
            self.engine_chosen.emit()

    def _on_server_typed(self) -> None:
        if self.server.isModified():
            self.server.setModified(False)
            self.engine_chosen.emit()


class KnobRanges(QWidget):
    """Every knob with its explanation, and the range in which the search may move it."""

    edited = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.ends: dict[str, tuple[NumberField, NumberField]] = {}  # It holds each knob's lowest and highest value.
        layout = column(Paragraph(_KNOBS_HELP, "muted"), gap=8)
        for name, knob in KNOBS.items():
            heading = row(Label(knob.label), Label(knob.spelling, "muted"), STRETCH, gap=6)
            if knob.takes_range:
                self.ends[name] = (
                    NumberField(f"{knob.label}: the lowest", "from", knob.explanation),
                    NumberField(f"{knob.label}: the highest", "to", knob.explanation),
                )
                for end in self.ends[name]:
                    end.setFixedWidth(72)
                    end.textChanged.connect(self.edited)
                    heading.addWidget(end)
            layout.addLayout(column(heading, Paragraph(knob.explanation, "small"), gap=1))
        self.setLayout(layout)

    def ranges(self) -> dict[str, tuple[float, float]]:
        """Return the range of each knob that has one. Raise InputError if what is typed is no range."""
        ranges = {}
        for name, (low_field, high_field) in self.ends.items():
            read = NumberField.decimal if KNOBS[name].kind == "fraction" else NumberField.number
            low = read(low_field)
            high = read(high_field)
            if low is None and high is not None:
                raise InputError(f"{KNOBS[name].label} has a highest value but no lowest. Give both, or neither.")
            if low is not None:
                ranges[name] = (low, low if high is None else high)
        return ranges

    def show_ranges(self, ranges: Mapping[str, tuple[float, float]]) -> None:
        for name, (low_field, high_field) in self.ends.items():
            low, high = ranges.get(name, (None, None))
            low_field.show_number(low)
            high_field.show_number(None if high == low else high)
