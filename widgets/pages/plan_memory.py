"""How much memory do some users need, and what would it take to serve more?"""

import shlex
from dataclasses import replace

from tuner.core.errors import InputError
from tuner.core.knobs import CACHE_TYPES, KNOBS
from tuner.core.options import Options
from tuner.core.units import size_text
from tuner.features.plan.records import Plan, UserLoad
from tuner.features.plan.what_if import WhatIf, read_cards, read_gib
from tuner.llamacpp.shells import command_line, native_shell
from tuner.records.trials import HOST
from widgets.common.estimates import predicted_text
from widgets.common.fields import NumberField, TextField
from widgets.common.layout import Card, Messages, Paragraph, choice, column, plain_tip, row
from widgets.common.memory_card import MemoryCard
from widgets.pages.plan import PlanPage, narrow_form
from widgets.plots.areas import add_band, add_limit, add_stack
from widgets.plots.marks import BLUE, GREEN, HOLLOW, ORANGE, PREDICTED, VERMILION, Legend, Mark
from widgets.plots.plot import Plot, Spot

_WEIGHTS, _CACHE, _COMPUTE = (
    Mark(name, "s", 11, colour) for name, colour in (("Weights", BLUE), ("Cache", ORANGE), ("Compute", GREEN))
)
_ASKED = Mark("As asked", "o", 11, "text", HOLLOW)
_NO_ROOM = Mark("Once it fits", "o", 7, VERMILION, HOLLOW)
_FITS = replace(PREDICTED, name="Predicted, with its range", size=7)
_PLOT_HEIGHT = 170


class MemoryPage(PlanPage):
    def __init__(self) -> None:
        super().__init__()
        self.cache_type = choice("Cache type", {kind: kind for kind in sorted(CACHE_TYPES, key=lambda k: k != "f16")})
        self.cache_type.setToolTip(plain_tip(KNOBS["cache_type_k"].explanation))
        self.flags = TextField("llama-server flags", "none", "As in -ngl 20. The plan is for exactly these.")
        self.ram = TextField("What-if RAM", "as here", "GiB of RAM.")
        self.vram = TextField("What-if VRAM", "as here", "Each card's GiB, as in 24, 24+12 or 2x24. 0 for none.")
        sheet = "As on the data sheet. It narrows the predicted speed, and takes the place of what sessions measured."
        self.ram_bandwidth = NumberField(
            "The RAM's bandwidth", "unknown", f"{sheet} Two channels of DDR5-5600 have 90."
        )
        self.vram_bandwidth = NumberField("The VRAM's bandwidth", "unknown", sheet)
        self.cores = NumberField("The number of cores", "as here", "Physical CPU cores.")
        use = {"Users at once": self.users, "Context each": self.ctx, "Cache type": self.cache_type}
        machine = {"RAM, GiB": self.ram, "VRAM, GiB": self.vram, "RAM, GB/s": self.ram_bandwidth}
        forms = (
            narrow_form("How you use it", {**use, "Use": self.preset, "Fixed flags": self.flags}),
            narrow_form("What if it had…", {**machine, "VRAM, GB/s": self.vram_bandwidth, "CPU cores": self.cores}),
        )

        self.memory, self._notes, self._purchases = MemoryCard(side_by_side=True), Messages(), Messages()
        self._capacity, self._speed, self._command = Paragraph(), Paragraph(), Paragraph(role="small")
        self.memory_plot, self.speed_plot = Plot(self._draw_memory), Plot(self._draw_speed)
        self.memory_plot.setAccessibleName("Calculated memory against users")
        self.speed_plot.setAccessibleName("Predicted generation speed against users")
        self._legends = Legend(), Legend()
        self._legends[0].show_marks([_WEIGHTS, _COMPUTE, _CACHE, _ASKED])
        halves = []
        for plot, legend in zip((self.memory_plot, self.speed_plot), self._legends, strict=True):
            plot.setMinimumHeight(_PLOT_HEIGHT)
            halves.append(column(plot, legend, gap=2, stretches=(1, 0)))
        users = Card("", self._capacity, row(*halves, stretches=(1, 1)), self._speed)
        self.arrange([*forms], [self.memory, users, Card("What to buy", self._purchases), self._notes, self._command])

    def question(self, model: str) -> tuple[Options, WhatIf]:
        kind, ram, vram = self.cache_type.currentData(), self.ram.text().strip(), self.vram.text().strip()
        cache = () if kind == "f16" else ("-ctk", kind, "-ctv", kind)
        what_if = WhatIf(
            ram_gib=read_gib(ram) if ram else None,
            vram_gib=read_cards(vram) if vram else None,
            ram_bandwidth=self.ram_bandwidth.decimal(),
            vram_bandwidth=self.vram_bandwidth.decimal(),
            cores=self.cores.number(),
        )
        return replace(super().question(model)[0], fixed_flags=(*cache, *_words(self.flags.text()))), what_if

    def show_plan(self, plan: Plan) -> None:
        super().show_plan(plan)
        self.ctx.setPlaceholderText(f"{plan.ctx:,}")
        self.memory.show_plan(plan)
        self._capacity.set_message(plan.capacity)
        self._speed.set_message(plan.speed_text)
        self._purchases.show_messages((purchase.text, "") for purchase in plan.purchases)
        self._notes.show_messages((note, "warning") for note in plan.notes)
        checked = "Sizes were checked by the engine's dry run" if plan.dry_run else "Sizes are from the model's header"
        self._command.set_message(f"{checked}, for: {command_line(plan.argv, native_shell())}")
        self._legends[1].show_marks(_mark(load) for load in plan.by_users if load.tg)
        self.speed_plot.setVisible(plan.speed is not None)
        self.memory_plot.redraw()
        self.speed_plot.redraw()

    def _draw_memory(self) -> None:
        if not (plan := self.plan):
            return
        plot, loads = self.memory_plot, plan.by_users
        layers = {
            _WEIGHTS: [load.weights_mib / 1024 for load in loads],
            _COMPUTE: [load.compute_mib / 1024 for load in loads],
            _CACHE: [load.cache_mib / 1024 for load in loads],
        }
        add_stack(plot, [load.users for load in loads], {**layers})
        totals = [sum(column) for column in zip(*layers.values(), strict=True)]
        vram = sum(use.room_mib for name, use in plan.devices.items() if name != HOST) / 1024
        limits = {"free VRAM": vram} if vram else {}
        limits["with free RAM" if vram else "free RAM"] = vram + plan.devices[HOST].room_mib / 1024
        top = 1.15 * max([totals[-1], *(gib for gib in limits.values() if gib < 3 * totals[-1])])
        for name, gib in limits.items():
            if gib < top:
                add_limit(plot, gib, f"{name}, {size_text(gib * 1024)}")
        asked = next(total for load, total in zip(loads, totals, strict=True) if load.users == plan.users)
        plot.add_spots([Spot(plan.users, asked, _ASKED, plain_tip(plan.verdict))])
        _show_users(plot, loads)
        plot.show_axis("left", "GiB, calculated", 0, top)

    def _draw_speed(self) -> None:
        rates = {load: load.tg for load in self.plan.by_users if load.tg} if self.plan else {}
        if not rates:
            return
        plot, users = self.speed_plot, [load.users for load in rates]
        add_band(plot, users, [tg.low for tg in rates.values()], [tg.high for tg in rates.values()], BLUE, 0.18)
        plot.add_predicted_line(users, [tg.value for tg in rates.values()])
        plot.add_spots(
            [
                Spot(load.users, tg.value, _mark(load), plain_tip(f"{load.users} at once: {predicted_text('tg', tg)}"))
                for load, tg in rates.items()
            ]
        )
        _show_users(plot, tuple(rates))
        plot.show_axis("left", "Tokens/s for each", 0, 1.05 * max(tg.high for tg in rates.values()))


def _mark(load: UserLoad) -> Mark:
    return _FITS if load.fits else _NO_ROOM


def _show_users(plot: Plot, loads: tuple[UserLoad, ...]) -> None:
    most = loads[-1].users
    plot.show_axis("bottom", "Users at once", 1 - most / 40, most + most / 40)


def _words(text: str) -> list[str]:
    """A backslash stays, since patterns and Windows paths have them."""
    words = shlex.shlex(text, posix=True)
    words.whitespace_split, words.escape, words.commenters = True, "", ""
    try:
        return list(words)
    except ValueError:
        raise InputError("A quotation mark in the fixed flags is not closed. Close it.") from None
