"""What Ollama says in its own words: in its log, in `ollama ps`, and in the timings of --verbose and of its API."""

import contextlib
from dataclasses import dataclass

from tuner.core.errors import InputError
from tuner.core.log_text import LogText
from tuner.core.typed import read_seconds
from tuner.core.units import MIB
from tuner.features.explain.findings import Settings
from tuner.llamacpp.log.timings import LoggedRequest
from tuner.records.trials import HOST, Buffers

_SIZE = r"(\d{1,9}(?:[.,]\d{1,9})? ?[KMGT]iB)"
_BUFFER = rf'msg="(model weights|kv cache|compute graph)" device=(\w{{1,20}}) size="{_SIZE}'
# The first form is that of --verbose. The second is the API's, whose times are in nanoseconds.
_TIMING = (
    r"(total|load|prompt eval|eval) (count|duration|rate): ?([\d.,]{1,20}(?:[a-zµμ]{1,2}[\d.,]{0,20}){0,3})"
    r"|(total|load|prompt_eval|eval)_(count|duration)[\"']? ?[:=] ?<int>"
)
_PS_ROW = (
    r"<number> ([MG]B) <int>%/<int>% CPU/GPU(?:[^\S\n]{1,80}<int>(?! (?:second|minute|hour|day|week|month|year)))?"
)
_MOST_DEVICES = 64


@dataclass(frozen=True)
class Placement:
    """How Ollama shared a model between the GPUs and the CPU. The sizes are of all GPUs together."""

    gpu_layers: int | None
    layers: int | None
    requested_layers: int | None  # by num_gpu
    needed_mib: float | None
    free_mib: float | None
    weights_mib: float | None
    cache_mib: float | None


@dataclass(frozen=True)
class SplitModel:
    """A row of `ollama ps` for a model that is partly on the CPU."""

    size_mib: float
    cpu_percent: int
    context_tokens: int | None


def device_lines(text: str) -> str:
    return "\n".join(LogText(text).lines_with("inference compute")[:_MOST_DEVICES])


def has_gpu(log: LogText) -> bool:
    return log.has(r"(?:inference compute|gpu memory|msg=offload)[^\n]{0,200}?library=(?!cpu)", "offload to gpu")


def read_settings(log: LogText) -> Settings:
    settings = {
        "ctx": log.integer("KvSize:<int>", "--ctx-size <int>", 'cmd="[^\n]{1,600}? -c <int>'),
        "parallel": log.integer("Parallel:<int>", "--parallel <int>", "-np <int>"),
    }
    return {name: value for name, value in settings.items() if value}


def read_buffers(log: LogText) -> dict[str, Buffers]:
    """Returns the sizes by device. A debug log has them for each attempt at a layout, and the last counts."""
    mib: dict[str, dict[str, float]] = {}
    for match in log.find_all(_BUFFER):
        kind, device, size = match.groups()
        if len(mib) < _MOST_DEVICES:
            mib.setdefault(HOST if device == "CPU" else device, {})[kind] = LogText(size).mib("") or 0
    return {
        device: Buffers(sizes.get("model weights", 0), sizes.get("kv cache", 0), sizes.get("compute graph", 0))
        for device, sizes in mib.items()
    }


def read_placement(log: LogText) -> Placement:
    """Reads the one line of versions before 0.12, or the lines of later ones."""
    offloaded = log.find("offloaded <int>/<int> layers")
    buffers = read_buffers(log).values()
    planned_layers = log.integer(r"layers\.(?:offload|real)=<int>", r"GPULayers:<int>\[")
    return Placement(
        gpu_layers=int(offloaded[1]) if offloaded else planned_layers,
        layers=int(offloaded[2]) if offloaded else log.integer(r"layers\.model=<int>", '"model layers"=<int>'),
        requested_layers=log.integer(r"layers\.requested=<int>", r'"model layers"=\d{1,9} requested=<int>'),
        needed_mib=log.mib(r'memory\.required\.full="', 'msg="total memory" size="'),
        free_mib=_free_mib(log),
        weights_mib=log.mib(r'memory\.weights\.total="') or sum(sizes.weights_mib for sizes in buffers) or None,
        cache_mib=log.mib(r'memory\.required\.kv="') or sum(sizes.cache_mib for sizes in buffers) or None,
    )


def _free_mib(log: LogText) -> float | None:
    if listed := log.word(r'memory\.available="([^"\n]{1,300})"'):
        sizes = [match[1] for match in LogText(listed).find_all(_SIZE)]
    else:
        sizes = _available_by_gpu(log, "gpu memory") or _available_by_gpu(log, "inference compute")
    return sum(LogText(size).mib("") or 0 for size in sizes) or None


def _available_by_gpu(log: LogText, message: str) -> list[str]:
    matches = log.find_all(rf'msg="{message}" id=((?!cpu)\S{{1,80}})[^\n]{{0,400}}? available="{_SIZE}')
    return list({match[1]: match[2] for match in matches}.values())


def read_split_model(log: LogText) -> SplitModel | None:
    row = LogText("\n".join(log.lines_with("% CPU/GPU")[:1])).find(_PS_ROW)
    if not row:
        return None
    size, unit, cpu_percent, _, context = row.groups()
    size_bytes = float(size.replace(",", ".")) * (1e9 if unit == "GB" else 1e6)
    return SplitModel(size_bytes / MIB, int(cpu_percent), int(context) if context else None)


def read_requests(log: LogText) -> list[LoggedRequest]:
    """Returns a request for each block of timings. A block ends where one of its names comes again."""
    blocks: list[dict[str, float]] = [{}]
    for match in log.find_all(_TIMING):
        part, kind, text = (group for group in match.groups() if group)
        name = f"{' '.join(part.replace('_', ' ').split())} {kind}"
        if name in blocks[-1]:
            blocks.append({})
        is_in_nanoseconds = match[4] and kind == "duration"
        with contextlib.suppress(InputError):
            blocks[-1][name] = int(text) / 1e9 if is_in_nanoseconds else read_seconds(text)
    requests = [_request(block) for block in blocks]
    return [request for request in requests if request.prompt_seconds + request.generation_seconds > 0]


def _request(timings: dict[str, float]) -> LoggedRequest:
    def seconds(part: str) -> float:
        rate = timings.get(f"{part} rate")
        return timings.get(f"{part} duration") or (timings.get(f"{part} count", 0) / rate if rate else 0)

    return LoggedRequest(
        read_tokens=int(timings.get("prompt eval count", 0)),
        prompt_seconds=seconds("prompt eval"),
        generated_tokens=int(timings.get("eval count", 0)),
        generation_seconds=seconds("eval"),
        total_seconds=timings.get("total duration", 0),
    )
