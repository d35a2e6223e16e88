"""The configurations that differ from the result in one respect."""

import bisect
from dataclasses import replace
from typing import Any

from tuner.core.knobs import Config
from tuner.search.state import SearchState

PLACEMENT = ("ngl", "ncmoe", "ncffn")
# Knobs of a family, each with the one that follows it.
FAMILY_KNOBS = {"ubatch": ("batch",), "load_mode": (), "flash_attn": (), "cache_type_k": ("cache_type_v",)}
_FREE_OF_VRAM = ("threads", "batch_threads", "load_mode")


def placement_of(config: Config) -> tuple[int | None, ...]:
    return tuple(getattr(config, knob) for knob in PLACEMENT)


class Neighbours:
    def __init__(self, state: SearchState, centre: Config) -> None:
        """`centre` is spelt out."""
        self._state, self.centre = state, centre
        pinned = state.setup.fixed.pinned
        unplaced = {knob: getattr(pinned, knob) for knob in PLACEMENT}
        ladders = [[unplaced | rung for rung in ladder] for ladder in state.space.ladders]
        own = {knob: getattr(centre, knob) for knob in PLACEMENT}
        self.ladder: list[dict[str, Any]] = next((ladder for ladder in ladders if own in ladder), ladders[0])

    @property
    def placing_knob(self) -> str | None:
        """The one that the ladder moves first."""
        return next(
            (knob for knob in PLACEMENT for rung in self.ladder[1:2] if rung[knob] != self.ladder[0][knob]), None
        )

    def fits(self, config: Config) -> bool:
        """The centre ran, whatever the prediction says: --fit can place weights more finely than these knobs can."""
        memory, centre = self._state.memory, self.centre
        if config == centre:
            return True
        as_on_gpus = replace(config, **{knob: getattr(centre, knob) for knob in _FREE_OF_VRAM}) == centre
        return (as_on_gpus or memory.fits_gpus(config)) and memory.spare_ram_mib(config) >= 0

    def on_rung(self, config: Config, rung: int) -> Config:
        return self.moved(config, self.ladder[rung])

    def moved(self, config: Config, placement: dict[str, Any]) -> Config:
        """The centre keeps the devices and the split that it ran with, though others would be derived for it."""
        moved = self._state.space.on_rung(config, placement)
        is_centre = self.centre in (replace(config, **placement), replace(moved, split=self.centre.split))
        return self.centre if is_centre else moved

    def edge(self, config: Config) -> int:
        """The fullest rung that fits the GPUs, or else the emptiest."""
        fits = self._state.memory.fits_gpus
        return bisect.bisect_left(range(len(self.ladder) - 1), True, key=lambda rung: fits(self.on_rung(config, rung)))

    def along(self, knob: str) -> list[Config]:
        """With each value that the search considers, the centre's included. Placement stays as it is."""
        space = self._state.space
        sources = space.families if knob in FAMILY_KNOBS else [Config(**{knob: n}) for n in getattr(space, knob)]
        moved = (knob, *FAMILY_KNOBS.get(knob, ()))
        found = {
            getattr(source, knob): replace(self.centre, **{name: getattr(source, name) for name in moved})
            for source in (*sources, self.centre)
        }
        return [found[value] for value in sorted(found, key=lambda value: (value is not None, value))]
