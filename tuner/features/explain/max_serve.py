"""Findings on MAX Serve's start-up log: what its paged cache holds, and what it lacks."""

import math
from dataclasses import dataclass, replace

from tuner.core.log_text import LogText
from tuner.core.units import counted
from tuner.features.explain.findings import Chart, Figures, Finding, Series
from tuner.features.explain.pasted_log import quote_of

_SHORTAGE = "Insufficient cache memory to"
_CLAMPED = ("Clamping max_length from <int> to <int>", "Truncated model's default max_length from <int> to <int>")
_PAGES = ("allocated <int> device pages", "% of <int> blocks", "full_group ?: <int> pages")
_USUAL_CONTEXT = 8192


@dataclass(frozen=True)
class _Memory:
    """What the log says of the memory. The needs are those of one request of full length."""

    weights_gib: float | None
    cache_gib: float | None
    free_gib: float | None
    pages: int | None
    cache_tokens: int | None
    warns_of_shortage: bool
    is_clamped: bool  # the server lowered the longest request by itself
    full_length: int | None
    needed_pages: int | None
    needed_cache_gib: float | None

    @property
    def sizes(self) -> Figures:
        return {"weights_gib": self.weights_gib, "cache_gib": self.cache_gib, "free_gib": self.free_gib}


def read_max_serve(log: LogText) -> list[Finding]:
    findings = []
    memory = _read_memory(log)
    if memory.warns_of_shortage and memory.full_length and memory.cache_tokens:
        shortage = log.find(*_CLAMPED, _SHORTAGE)
        finding = _cache_too_small(memory, memory.cache_tokens, memory.full_length)
        findings.append(replace(finding, quote=quote_of(shortage) if shortage else ""))
    elif memory.cache_gib:
        findings.append(_memory_use(memory))
    if log.has("No GPUs available, falling back to CPU"):
        text = (
            "MAX Serve found no GPU, so its figures are for RAM. If this machine has a GPU, check its driver, and "
            "that a container is given the device."
        )
        findings.append(Finding("no-gpu", "It runs on the CPU", text))
    max_batch = log.integer("max batch size: <int>", "max_batch_size ?: <int>")
    if max_batch is not None:
        findings.append(_batch_limit(max_batch))
    return findings


def _read_memory(log: LogText) -> _Memory:
    warning = LogText(log.word(r"(max sequence length of \d{1,12} tokens[\s\S]{0,400})") or "")
    full_length = log.integer("max sequence length of <int> tokens", "max sequence length: <int>")
    needed_pages = warning.integer("Need to allocate at least <int> (?:pages|blocks)")
    pages = warning.integer("enough memory for <int> (?:pages|blocks)") or log.integer(*_PAGES)

    cache_mib = warning.mib(r"enough memory for \d{1,12} pages \(") or log.mib("KVCache allocation:", "cache_memory ?:")
    page_mib = log.mib("device pages using", "One page requires")
    if not cache_mib and pages and page_mib:
        cache_mib = pages * page_mib

    page_tokens = log.integer("page_size:? ?<int>")
    if full_length and needed_pages:
        page_tokens = _tokens_per_page(full_length, needed_pages)
    cache_tokens = pages * page_tokens if pages and page_tokens else log.integer("--max-length to at most <int>")

    if clamp := log.find(*_CLAMPED):
        full_length, cache_tokens = int(clamp[1]), int(clamp[2])

    needed_mib = warning.mib(r"at least \d{1,12} pages \(")
    if not needed_mib and cache_mib and full_length and cache_tokens:
        needed_mib = cache_mib * full_length / cache_tokens
    return _Memory(
        weights_gib=_gib(log.mib("Weights:")),
        cache_gib=_gib(cache_mib),
        free_gib=_gib(log.mib("used /")),
        pages=pages,
        cache_tokens=cache_tokens,
        warns_of_shortage=bool(warning.text or clamp),
        is_clamped=bool(clamp),
        full_length=full_length,
        needed_pages=needed_pages,
        needed_cache_gib=_gib(needed_mib),
    )


def _gib(mib: float | None) -> float | None:
    return mib / 1024 if mib else None


def _tokens_per_page(tokens: int, pages: int) -> int:
    """The count of pages was rounded up, and their size is a power of two unless the user chose another."""
    least = math.ceil(tokens / pages)
    power_of_two = 1 << (least - 1).bit_length()
    return power_of_two if math.ceil(tokens / power_of_two) == pages else least


def _cache_too_small(memory: _Memory, cache_tokens: int, full_length: int) -> Finding:
    cache_gib, needed_gib = memory.cache_gib, memory.needed_cache_gib
    missing_gib = total_gib = None
    sentences = [
        f"The cache holds {cache_tokens:,} tokens, which all users share, but one request may be {full_length:,} "
        "tokens long."
    ]
    if needed_gib and cache_gib:
        missing_gib = needed_gib - cache_gib
        sentences.append(
            f"Such a request needs {needed_gib:.2f} GiB of cache and there is {cache_gib:.2f} GiB, so it lacks "
            f"{missing_gib:.2f} GiB."
        )
    if needed_gib and memory.weights_gib:
        total_gib = needed_gib + memory.weights_gib
        sentences.append(f"With the weights, one full-length request takes {total_gib:.2f} GiB.")
    if memory.is_clamped:
        sentences.append("MAX Serve lowered its limit to that, so one such request leaves no room for another.")
    sentences.append(f"Set --max-length to {cache_tokens:,} or less.")
    users = cache_tokens // _USUAL_CONTEXT
    if users > 1:
        sentences.append(f"At {_USUAL_CONTEXT:,} tokens each, the cache has room for {users} users at once.")
    sentences.append("More memory would make longer requests fit, but would not make one faster.")
    return Finding(
        "cache-too-small",
        "One full-length request does not fit the cache",
        " ".join(sentences),
        "problem",
        measured={"full_length_tokens": full_length, "pages": memory.pages, "needed_pages": memory.needed_pages},
        calculated={
            "cache_tokens": cache_tokens,
            "missing_gib": missing_gib or None,
            "needed_cache_gib": needed_gib,
            **memory.sizes,
            "needed_in_all_gib": total_gib,
            "cache_per_token_kib": cache_gib * 1024**2 / cache_tokens if cache_gib else None,
            f"users_at_{_USUAL_CONTEXT}_tokens": users,
        },
        chart=_chart(memory, missing_gib) if cache_gib else None,
    )


def _memory_use(memory: _Memory) -> Finding:
    text = f"MAX Serve set {memory.cache_gib:.2f} GiB aside for the cache, which all users share."
    if memory.cache_tokens:
        text += f" That holds {memory.cache_tokens:,} tokens."
    else:
        text += " The log does not say how many tokens that holds."
    figures = {**memory.sizes, "cache_tokens": memory.cache_tokens}
    return Finding("memory", "Where the memory goes", text, calculated=figures, chart=_chart(memory, None))


def _chart(memory: _Memory, missing_gib: float | None) -> Chart:
    labels = ["As started", "One full-length request"] if missing_gib else ["As started"]
    parts = {"Weights": memory.weights_gib, "Cache": memory.cache_gib}
    series = [Series(name, "calculated", [gib] * len(labels)) for name, gib in parts.items() if gib]
    if missing_gib:
        series.append(Series("Missing cache", "calculated", [0, missing_gib], is_lacking=True))
    limit = ("Free", memory.free_gib) if memory.free_gib else None
    return Chart("bars", "Memory", "GiB", labels, series, limit=limit)


def _batch_limit(max_batch: int) -> Finding:
    text = f"The server works on at most {counted(max_batch, 'request')} at a time, and others wait."
    figures = {"max_batch_size": max_batch}
    if max_batch != 1:
        return Finding("batch-limit", "Requests are batched", text, measured=figures)
    text += " Lower --max-length and set --max-batch-size to serve several users at once."
    return Finding("batch-limit", "Users take turns", text, "problem", measured=figures)
