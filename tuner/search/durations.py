"""How long trials take, from the engine's start to its end."""

import statistics
from collections.abc import Sequence

from tuner.core.knobs import Config
from tuner.core.units import MIB
from tuner.measure.probes import ProbeDuration, Probes, Step
from tuner.models.model import Model
from tuner.predict.memory.formula import gpu_weights_mib
from tuner.predict.memory.predictor import MemoryPredictor
from tuner.predict.speed_model import SpeedModel
from tuner.records.trials import HOST, Trial

_RECENT_LOADS = 3
_START_UP_MIB = 3000  # starting the engine takes about as long as loading this much
_START_UP_SECONDS = 2
_SLOW_DISK_MIB_PER_SECOND = 400
_SHUT_DOWN_SECONDS = 0.3


class Durations:
    """Predicts the time of a load from the latest ones, and that of a trial's steps from the speed model."""

    def __init__(self, model: Model, memory: MemoryPredictor, speed_model: SpeedModel, probes: Probes) -> None:
        self._file_mib = model.file_bytes / MIB
        self._memory = memory
        self._speed_model = speed_model
        self._probes = probes
        self._load_seconds_per_mib: float | None = None

    def learn(self, trials: Sequence[Trial]) -> None:
        """Learn how fast the model loads, from all the trials so far."""
        loads = [trial for trial in trials if trial.load_seconds is not None]
        rates = [(trial.load_seconds or 0) / self._loading_mib(trial.effective) for trial in loads[-_RECENT_LOADS:]]
        if rates:
            self._load_seconds_per_mib = statistics.median_low(rates)

    def load_seconds(self, config: Config) -> float:
        """Return how long the engine is expected to take to start with this configuration."""
        if self._load_seconds_per_mib is None:
            return _START_UP_SECONDS + self._file_mib / _SLOW_DISK_MIB_PER_SECOND
        return self._load_seconds_per_mib * self._loading_mib(self._speed_model.explicit(config))

    def trial_seconds(self, config: Config, duration: ProbeDuration) -> float:
        """Return how long a trial with probes of that duration is expected to take."""
        return self.run_seconds(config, self._probes.fixed_probe(config, duration))

    def run_seconds(self, config: Config, steps: Sequence[Step]) -> float:
        """Return how long a trial with those steps is expected to take."""
        return self.load_seconds(config) + sum(step.expected_seconds for step in steps) + _SHUT_DOWN_SECONDS

    def _loading_mib(self, config: Config) -> float:
        """Return the size to which the time to load is proportional. Weights that are only mapped cost nothing."""
        buffers = self._memory.buffers(config)
        copied = gpu_weights_mib(buffers)
        if config.load_mode == "none":
            copied += buffers[HOST].weights_mib
        return _START_UP_MIB + copied
