"""The configurations that differ from a session's result in one respect, for the analyses that plot them.

The words ladder, rung and edge are those of `space`.
"""

import bisect

from tuner.core.knobs import Config
from tuner.search.candidates import knobs_conflict
from tuner.search.space import LADDER_KNOBS, Settings
from tuner.search.state import SearchState


def placement_of(config: Config) -> tuple[int | None, ...]:
    """Return the values of the knobs that a ladder moves."""
    return tuple(getattr(config, knob) for knob in LADDER_KNOBS)


class Neighbours:
    def __init__(self, state: SearchState, centre: Config) -> None:
        """`centre` is an explicit setting, as SearchState.explicit() gives."""
        self._state = state
        self.centre = centre
        ladders = [[state.space.unplaced | rung for rung in ladder] for ladder in state.space.ladders]
        own_rung = {knob: getattr(centre, knob) for knob in LADDER_KNOBS}
        self.ladder = next((ladder for ladder in ladders if own_rung in ladder), ladders[0])

    @property
    def placing_knob(self) -> str | None:
        """The knob that the ladder moves first, or None if the placement cannot change."""
        if len(self.ladder) < 2:
            return None
        first, second = self.ladder[:2]
        return next(knob for knob in LADDER_KNOBS if first[knob] != second[knob])

    def fits(self, config: Config) -> bool:
        """Return whether the configuration should fit.

        The centre does, whatever the prediction says: it ran, and --fit places weights more finely than the knobs can.
        """
        if config == self.centre:
            return True
        memory = self._state.memory
        needs_same_vram = config.only("memory") == self.centre.only("memory")
        return (needs_same_vram or memory.fits_gpus(config)) and memory.spare_ram_mib(config) >= 0

    def on_rung(self, config: Config, rung: int) -> Config:
        """Return the configuration with the placement of that rung of the centre's ladder."""
        return self.moved(config, self.ladder[rung])

    def moved(self, config: Config, placement: Settings) -> Config:
        """Return the configuration with that placement. The centre keeps the devices and the split that it ran with."""
        moved = self._state.space.on_rung(config, placement)
        if self.centre in (config.with_settings(placement), moved.with_settings({"split": self.centre.split})):
            return self.centre
        return moved

    def edge(self, config: Config) -> int:
        """Return the fullest rung that fits the GPUs, or else the last."""

        def fits(rung: int) -> bool:
            return self._state.memory.fits_gpus(self.on_rung(config, rung))

        return bisect.bisect_left(range(len(self.ladder) - 1), True, key=fits)

    def along(self, knob: str) -> list[Config]:
        """Return the centre with each value of the knob that the search considers, and its own, in rising order.

        The placement stays as it is.
        """
        space = self._state.space
        varied = [space.with_value(self.centre, knob, value) for value in space.values[knob]]
        possible = [config for config in varied if not knobs_conflict(config, self._state.setup.fixed.pinned)]
        by_value = {getattr(config, knob): config for config in [*possible, self.centre]}
        unset_first = sorted(by_value, key=lambda value: (value is not None, value))
        return [by_value[value] for value in unset_first]
