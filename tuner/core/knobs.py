"""The table of knobs. Flags, labels and explanations everywhere else derive from it."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Config:
    """One setting of the knobs. None leaves a knob to llama.cpp, so Config() is its defaults."""

    ngl: int | None = None
    ncmoe: int | None = None
    ncffn: int | None = None
    ubatch: int | None = None
    batch: int | None = None
    threads: int | None = None
    batch_threads: int | None = None
    flash_attn: str | None = None
    load_mode: str | None = None
    cache_type_k: str | None = None
    cache_type_v: str | None = None
    devices: str | None = None  # llama.cpp's names in order, as in "CUDA0,CUDA1", or "none"
    split: str | None = None  # their shares of the layers, as in "35,14"

    def settings(self) -> dict[str, int | str]:
        return {name: value for name in KNOBS if (value := getattr(self, name)) is not None}

    def placement(self) -> "Config":
        """Only what decides where each weight lives."""
        return Config(self.ngl, self.ncmoe, self.ncffn, devices=self.devices, split=self.split)

    def shares(self) -> list[float]:
        return [float(share) for share in re.split("[,/]", self.split)] if self.split else []

    def describe(self) -> str:
        words = [f"{KNOBS[name].flags[0]} {value}" for name, value in self.settings().items()]
        return " ".join(words) or "llama-server's defaults"


@dataclass(frozen=True)
class Knob:
    flags: tuple[str, ...]  # every spelling, the preferred one first
    label: str
    explanation: str
    choices: tuple[str, ...] = ()
    least: int = 0
    pattern: str = ""  # for a list, which is neither a choice nor a number

    @property
    def is_number(self) -> bool:
        return not (self.choices or self.pattern)

    def accepts(self, text: str) -> bool:
        """For a knob that is not a number."""
        return text in self.choices or bool(self.pattern and re.fullmatch(self.pattern, text, re.ASCII))


DEFAULT_UBATCH = 512
DEFAULT_BATCH = 2048
CACHE_TYPES = ("f32", "f16", "bf16", "q8_0", "q4_0", "q4_1", "iq4_nl", "q5_0", "q5_1")
_CACHE_TRADE = "Fewer bits free memory for weights, but can lower the quality of answers."

KNOBS = {
    "ngl": Knob(
        ("-ngl", "--n-gpu-layers", "--gpu-layers"),
        "GPU layers",
        "How many layers live on the GPU. More is faster, until its memory is full.",
    ),
    "ncmoe": Knob(
        ("-ncmoe", "--n-cpu-moe"),
        "Expert layers on CPU",
        "Keeps the experts of this many layers in RAM. Each frees much VRAM and slows generation only a little.",
    ),
    "ncffn": Knob(
        ("-ncffn", "--n-cpu-ffn"),
        "FFN layers on CPU",
        "Keeps the feed-forward weights of this many layers in RAM, so that attention and its cache stay on the GPU.",
    ),
    "ubatch": Knob(
        ("-ub", "--ubatch-size"),
        "Micro-batch",
        "Prompt tokens read in one pass. Larger reads long prompts faster, but its buffer pushes weights off the GPU.",
        least=1,
    ),
    "batch": Knob(
        ("-b", "--batch-size"),
        "Batch",
        "Prompt tokens handed over at once. It caps the micro-batch, so it is raised with it.",
        least=1,
    ),
    "threads": Knob(
        ("-t", "--threads"),
        "Threads",
        "CPU threads for generation. Memory speed is the limit, so more than the fast cores is often slower.",
        least=1,
    ),
    "batch_threads": Knob(
        ("-tb", "--threads-batch"),
        "Batch threads",
        "CPU threads for prompts, and for generation when several users are served at once.",
        least=1,
    ),
    "flash_attn": Knob(
        ("-fa", "--flash-attn"),
        "Flash attention",
        "A way to compute attention that needs far less memory. It is usually faster too, but not on every device.",
        ("auto", "on", "off"),
    ),
    "load_mode": Knob(
        ("--load-mode", "-lm"),
        "Load mode",
        "'none' copies weights into RAM that the GPU reads faster. Prompts gain; starting the server takes longer.",
        ("auto", "none", "mmap", "mlock", "mmap+mlock", "dio"),
    ),
    "cache_type_k": Knob(
        ("-ctk", "--cache-type-k"), "Key cache type", f"How cached keys are stored. {_CACHE_TRADE}", CACHE_TYPES
    ),
    "cache_type_v": Knob(
        ("-ctv", "--cache-type-v"), "Value cache type", f"How cached values are stored. {_CACHE_TRADE}", CACHE_TYPES
    ),
    "devices": Knob(
        ("-dev", "--device"),
        "Devices",
        "Which GPUs are used, in order. A slow one can cost more than its memory gains.",
        pattern=r"\w{1,32}(,\w{1,32}){0,63}",
    ),
    "split": Knob(
        ("-ts", "--tensor-split"),
        "Split",
        "Each GPU's share of the layers. Layers whose experts are in RAM are small, so an even split wastes memory.",
        pattern=r"(\d{1,9}(\.\d{0,9})?|\.\d{1,9})([,/](\d{1,9}(\.\d{0,9})?|\.\d{1,9})){0,63}",
    ),
}
