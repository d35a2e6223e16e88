"""The configurations worth considering.

A family is a setting of everything but placement and threads. Within a family the placements form a ladder,
from all on the GPU to none, and the interesting rungs are the first that fit.
"""

import bisect
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from tuner.core.errors import InputError
from tuner.core.knobs import DEFAULT_BATCH, DEFAULT_UBATCH, Config
from tuner.core.units import size_text
from tuner.llamacpp.argv import can_vary
from tuner.llamacpp.placement import NO_DEVICES, is_remote
from tuner.predict.memory.predictor import MemoryPredictor
from tuner.predict.memory.splitting import line_ups
from tuner.records.engine_info import Device
from tuner.records.setup import Setup
from tuner.records.trials import FAILURES, HOST, Trial
from tuner.search.thread_counts import thread_counts

FIT_MARGIN_MIB = 1024  # what llama-server's --fit leaves free
_UBATCHES = (64, 128, 256, 512, 1024, 2048, 4096, 8192, 16384)
_FAILURES_TO_DROP_A_VALUE = 2


class Space:
    def __init__(self, setup: Setup, memory: MemoryPredictor) -> None:
        self._setup, self._memory = setup, memory
        self._pinned: dict[str, Any] = setup.fixed.pinned.settings()
        cpu = setup.machine.cpu
        self.threads = self._numbers("threads", thread_counts(cpu))
        self.batch_threads = self._numbers("batch_threads", thread_counts(cpu))
        self._splits = len(setup.engine.devices) > 1 and self._accepts("split")
        self.full_devices = [device for device in setup.engine.devices if self._is_too_full(device)]
        self.ladders = self._make_ladders()
        self.families = self._make_families()
        self._failed: set[Config] = set()
        self._dropped: set[tuple[str, object]] = set()

    def with_usual_threads(self, config: Config) -> Config:
        def nearest(counts: Sequence[int]) -> int:
            return min(counts, key=lambda count: abs(count - self._setup.machine.cpu.fast_cores))

        return replace(config, threads=nearest(self.threads), batch_threads=nearest(self.batch_threads))

    def on_rung(self, family: Config, rung: dict[str, Any], reserve_mib: int | None = None) -> Config:
        """Another placement unbalances several GPUs, so their split is derived anew."""
        config = Config(**(vars(family) | rung))  # replace() is several times slower, and this is the hot spot
        config = self._memory.with_split(config, reserve_mib) if self._splits else config
        if config.devices == NO_DEVICES:  # every placement is then the same
            return replace(config, **{knob: self._pinned.get(knob) for knob in ("ngl", "ncmoe", "ncffn")})
        return config

    def edges(self, threads_of: Config | None = None) -> list[Config]:
        """For each family and ladder: the fullest placement that fits, the next, and a few far ones."""
        found = []
        for family, ladder in itertools.product(self.families, self.ladders):
            family = self.with_usual_threads(family)
            if threads_of:
                family = replace(family, threads=threads_of.threads, batch_threads=threads_of.batch_threads)
            edge, last = self._edge(family, ladder), len(ladder) - 1
            plain = not {"flash_attn", "load_mode"} & (family.settings().keys() - self._pinned.keys())
            rungs = {edge, edge + 1, *((edge + 2, edge + 4, (edge + last) // 2, last) if plain else ())}
            found += [self.on_rung(family, ladder[rung]) for rung in sorted(rungs) if rung <= last]
        return [config for config in dict.fromkeys(found) if self.allows(config)]

    def thread_variants(self, config: Config) -> list[Config]:
        pairs: Iterable[tuple[int, int]] = itertools.product(self.threads, self.batch_threads)
        if self._setup.workload.users > 1:  # then generation is a batch too, and -t serves a user who is alone
            pairs = [(self.with_usual_threads(config).threads or 1, count) for count in self.batch_threads]
        variants = [replace(config, threads=threads, batch_threads=batch) for threads, batch in pairs]
        return [variant for variant in variants if self.allows(variant)]

    def allows(self, config: Config) -> bool:
        if config in self._failed or self._dropped & config.settings().items():
            return False
        return self._memory.fits_gpus(config) and self._memory.spare_ram_mib(config) >= 0

    def is_within_ranges(self, config: Config) -> bool:
        settings = config.settings()
        return all(
            low <= int(settings.get(knob, 0)) <= high for knob, (low, high) in self._setup.options.ranges.items()
        )

    def learn_failures(self, trials: Sequence[Trial]) -> None:
        """What crashed or hung is not tried again, nor is a value that keeps failing and has never worked."""
        failed = [trial.config for trial in trials if trial.outcome in (*FAILURES, "beaten")]
        worked = {item for trial in trials if trial.timings for item in trial.effective.settings().items()}
        suspects = [item for config in failed for item in config.settings().items() if item not in worked]
        self._failed = set(failed)
        self._dropped = {item for item in suspects if worked and suspects.count(item) >= _FAILURES_TO_DROP_A_VALUE}

    def like_defaults(self, reserve_mib: int = FIT_MARGIN_MIB) -> Config:
        """llama-server's defaults spelt out, placed as --fit would place them but in whole layers."""
        ladder = self._plain_ladder()
        family = self._plain_family()
        if self.full_devices and self._edge(family, ladder, reserve_mib) == len(ladder):
            family = replace(family, devices=self.devices_with_room())
        return self.on_rung(family, ladder[min(self._edge(family, ladder, reserve_mib), len(ladder) - 1)], reserve_mib)

    def devices_with_room(self) -> str | None:
        """As the value of -dev. None where that flag is not needed."""
        if not self.full_devices:
            return self._setup.fixed.pinned.devices
        names = [device.name for device in self._setup.engine.devices if device not in self.full_devices]
        return ",".join(names) or NO_DEVICES

    def like_loaded(self, gpu_weights_mib: float) -> Config:
        """The defaults with the placement that comes nearest to that many weights on the GPUs."""

        def difference(config: Config) -> float:
            buffers = self._memory.buffers(config)
            return abs(sum(sizes.weights_mib for name, sizes in buffers.items() if name != HOST) - gpu_weights_mib)

        family = self._plain_family()
        return min((self.on_rung(family, rung, FIT_MARGIN_MIB) for rung in self._plain_ladder()), key=difference)

    def require_room(self) -> None:
        if self.edges():
            return
        setup = self._setup
        smallest = self.on_rung(self.families[0], self.ladders[0][-1])
        needed = sum(sizes.total_mib for sizes in self._memory.buffers(smallest).values())
        vram = sum(
            max(0, d.free_mib - reserve) for d, reserve in zip(setup.engine.devices, setup.reserve_mib, strict=True)
        )
        has = (
            size_text(setup.machine.ram_mib)
            + " of RAM"
            + (f" and {size_text(vram)} of usable VRAM" if setup.engine.devices else "")
        )
        held = " with the knobs that you fixed" if self._pinned or setup.options.ranges else ""
        raise InputError(
            f"{setup.model.name} does not fit this machine{held}: at this context it needs about {size_text(needed)}, "
            f"and there is {has}. Use a smaller model or quantisation, or a shorter context."
        )

    def _edge(self, family: Config, ladder: Sequence[dict[str, Any]], reserve_mib: int | None = None) -> int:
        def fits(rung: dict[str, Any]) -> bool:
            return self._memory.fits_gpus(self.on_rung(family, rung, reserve_mib), reserve_mib)

        # The first cache to move to RAM can cost more VRAM than it frees, so rungs that keep them all go first.
        whole = sum(rung.get("ngl") == ladder[0].get("ngl") for rung in ladder)
        low, high = (0, whole) if fits(ladder[whole - 1]) else (whole, len(ladder))
        return bisect.bisect_left(ladder, True, low, high, key=fits)

    def _is_too_full(self, device: Device) -> bool:
        """Whether a GPU that the search may leave out lacks the room to take part at all, even with no layers."""
        if is_remote(device) or "split" in self._pinned or not self._accepts("devices"):
            return False
        least_layers = self._pinned.get("ngl", self._setup.options.ranges.get("ngl", (0, 0))[0])
        if least_layers and len(self._setup.engine.devices) == 1:
            return False
        return not self._memory.fits_gpus(replace(self._plain_family(), ngl=0, devices=device.name))

    def _accepts(self, knob: str) -> bool:
        return can_vary(knob, self._setup)

    def _numbers(self, knob: str, usual: Iterable[int]) -> list[int]:
        if knob in self._pinned:
            return [int(self._pinned[knob])]
        if knob not in self._setup.options.ranges:
            return list(usual)
        low, high = self._setup.options.ranges[knob]
        return sorted({low, high, *(value for value in usual if low <= value <= high)})

    def _plain_family(self) -> Config:
        cores = self._setup.machine.cpu.fast_cores
        threads = self._pinned.get("threads", cores)
        usual = {"ubatch": DEFAULT_UBATCH, "batch": DEFAULT_BATCH, "threads": threads, "batch_threads": threads}
        settings = usual | self._pinned
        return Config(**settings | {"ubatch": min(settings["ubatch"], settings["batch"])})  # as llama.cpp cuts it

    def _plain_ladder(self) -> list[dict[str, Any]]:
        return self._ladder("ncmoe" if self._setup.model.is_moe and self._accepts("ncmoe") else None, {})

    def _make_ladders(self) -> list[list[dict[str, Any]]]:
        knob = "ncmoe" if self._setup.model.is_moe else "ncffn"
        ranges = self._setup.options.ranges
        if not self._accepts(knob):
            return [self._ladder(None, ranges)]
        # Whole layers compete with a dense model's feed-forward weights, but never with experts.
        return [self._ladder(knob, ranges)] + (
            [self._ladder(None, ranges)] if knob == "ncffn" and knob not in ranges else []
        )

    def _ladder(self, first: str | None, ranges: dict[str, tuple[int, int]]) -> list[dict[str, Any]]:
        """Moves the weights that `first` governs to the CPU layer by layer, and then whole layers."""
        if not self._setup.engine.devices:
            return [{}]
        layers = len(self._setup.model.layers)

        def span(knob: str, most: int) -> range:
            low, high = (self._pinned[knob],) * 2 if knob in self._pinned else ranges.get(knob, (0, most))
            return range(min(int(low), most), min(int(high), most) + 1)

        gpu_layers = span("ngl", layers + 1)[::-1]
        parts = [{first: count or None} for count in span(first, layers)] if first else [{}]
        return [{"ngl": gpu_layers[0], **part} for part in parts] + [{"ngl": n, **parts[-1]} for n in gpu_layers[1:]]

    def _make_families(self) -> list[Config]:
        setup, workload = self._setup, self._setup.workload
        longest = max(request.prompt for request in workload.requests) * workload.users
        # Nothing can tell a micro-batch from a larger one once the whole prompt fits it.
        useful = [size for size in _UBATCHES if size < max(2 * longest, DEFAULT_UBATCH + 1)]
        useful = [size for size in useful if size <= int(self._pinned.get("batch", size))] or [
            int(self._pinned["batch"])
        ]
        least = setup.fixed.least_ubatch
        sizes = sorted({max(size, least) for size in self._numbers("ubatch", useful)})
        choices: list[list[dict[str, Any]]] = [[{"ubatch": size, "batch": max(size, DEFAULT_BATCH)} for size in sizes]]
        if self._accepts("load_mode") and setup.engine.devices:
            choices.append([{}, {"load_mode": "none"}])
        attention: list[dict[str, Any]] = [{}]
        if self._accepts("flash_attn") and self._pinned.get("cache_type_v", "f16") in ("f16", "bf16", "f32"):
            attention.append({"flash_attn": "off"})  # a quantised value cache needs it on
        may_quantise = setup.options.allow_cache_quantisation and self._pinned.get("flash_attn") != "off"
        if may_quantise and self._accepts("cache_type_k") and self._accepts("cache_type_v"):
            attention.append({"cache_type_k": "q8_0", "cache_type_v": "q8_0"})
        choices.append(attention)
        if "split" not in self._pinned and self._accepts("devices"):
            usual = ",".join(device.name for device in setup.engine.devices) or NO_DEVICES
            with_room = [device for device in setup.engine.devices if device not in self.full_devices]
            tried = dict.fromkeys([*line_ups(setup.engine.devices), *line_ups(with_room)])
            choices.append([{} if names == usual else {"devices": names} for names in tried])
        merged = (
            {key: value for part in parts for key, value in part.items()} for parts in itertools.product(*choices)
        )
        return [Config(**(settings | self._pinned)) for settings in merged]
