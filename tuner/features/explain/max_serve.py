"""MAX Serve's start-up log: what its paged cache holds, and what it lacks."""

import math

from tuner.core.log_text import LogText
from tuner.core.units import counted
from tuner.features.explain.findings import Chart, Finding, Series, sentences

_USUAL_CONTEXT = 8192


def read_max_serve(log: LogText) -> list[Finding]:
    if not log.has(r"max\.pipelines", "KVCache allocation:", "Insufficient cache memory to", "Paged KVCache Manager"):
        return []
    return [finding for read in (_cache, _on_cpu, _one_at_a_time) if (finding := read(log))]


def _cache(log: LogText) -> Finding | None:
    length = log.integer("max sequence length of <int> tokens", "max sequence length: <int>")
    warning = log.find(r"max sequence length of \d{1,12} tokens[\s\S]{0,400}")
    shortage = LogText(warning[0] if warning else "")
    needed_pages = shortage.integer("Need to allocate at least <int> (?:pages|blocks)")
    pages = shortage.integer("enough memory for <int> (?:pages|blocks)") or log.integer("allocated <int> device pages")
    page_mib = log.mib("device pages using", "One page requires")
    has_mib = shortage.mib(r"enough memory for \d{1,12} pages \(") or log.mib("KVCache allocation:")
    has_mib = has_mib or (pages and page_mib and pages * page_mib)
    page_tokens = _page_tokens(length, needed_pages) if length and needed_pages else log.integer("page_size:? ?<int>")
    tokens = pages * page_tokens if pages and page_tokens else log.integer("--max-length to at most <int>")
    weights_mib, free_mib = log.mib("Weights:"), log.mib("used /")
    sizes = {"weights_gib": _gib(weights_mib), "cache_gib": _gib(has_mib), "free_gib": _gib(free_mib)}
    if not (warning and length and tokens):
        return _sizes(sizes, tokens) if has_mib else None

    needs_mib = shortage.mib(r"at least \d{1,12} pages \(") or (has_mib and has_mib * length / tokens)
    lacks_mib = needs_mib - has_mib if needs_mib and has_mib else None
    total_mib = needs_mib + weights_mib if needs_mib and weights_mib else None
    users = tokens // _USUAL_CONTEXT
    text = sentences(
        f"The cache holds {tokens:,} tokens, which all users share, but one request may be {length:,} tokens long.",
        needs_mib
        and has_mib
        and f"Such a request needs {needs_mib / 1024:.2f} GiB of cache and there is {has_mib / 1024:.2f} GiB, so it "
        f"lacks {(needs_mib - has_mib) / 1024:.2f} GiB.",
        total_mib and f"With the weights, one full-length request takes {total_mib / 1024:.2f} GiB.",
        f"Set --max-length to {tokens:,} or less.",
        users > 1 and f"At {_USUAL_CONTEXT:,} tokens each, the cache has room for {users} users at once.",
        "More memory would make longer requests fit, but would not make one faster.",
    )
    return Finding(
        "cache-too-small",
        "One full-length request does not fit the cache",
        text,
        "problem",
        measured={"full_length_tokens": length, "pages": pages, "needed_pages": needed_pages},
        calculated={
            "cache_tokens": tokens,
            "missing_gib": _gib(lacks_mib),
            "needed_cache_gib": _gib(needs_mib),
            **sizes,
            "needed_in_all_gib": _gib(total_mib),
            "cache_per_token_kib": has_mib * 1024 / tokens if has_mib else None,
            f"users_at_{_USUAL_CONTEXT}_tokens": users,
        },
        chart=_chart(sizes, _gib(lacks_mib)) if has_mib else None,
    )


def _page_tokens(length: int, pages: int) -> int:
    """The count of pages was rounded up, and their size is a power of two unless the user chose another."""
    least = math.ceil(length / pages)
    power = 1 << (least - 1).bit_length()
    return power if math.ceil(length / power) == pages else least


def _sizes(sizes: dict[str, float | None], tokens: int | None) -> Finding:
    text = sentences(
        f"MAX Serve set {sizes['cache_gib']:.2f} GiB aside for the cache, which all users share.",
        f"That holds {tokens:,} tokens." if tokens else "The log does not say how many tokens that holds.",
    )
    figures = {**sizes, "cache_tokens": tokens}
    return Finding("memory", "Where the memory goes", text, calculated=figures, chart=_chart(sizes, None))


def _chart(sizes: dict[str, float | None], missing_gib: float | None) -> Chart:
    labels = ["As started", "One full-length request"][: 2 if missing_gib else 1]
    parts = {"Weights": sizes["weights_gib"], "Cache": sizes["cache_gib"]}
    series = [Series(name, "calculated", [gib] * len(labels)) for name, gib in parts.items() if gib]
    if missing_gib:
        series.append(Series("Missing cache", "calculated", [0, missing_gib], is_lacking=True))
    free = sizes["free_gib"]
    return Chart("bars", "Memory", "GiB", labels, series, limit=("Free", free) if free else None)


def _on_cpu(log: LogText) -> Finding | None:
    if not log.has("No GPUs available, falling back to CPU"):
        return None
    text = "MAX Serve found no GPU, so its figures are for RAM. If this machine has a GPU, check its driver, and "
    return Finding("no-gpu", "It runs on the CPU", text + "that a container is given the device.")


def _one_at_a_time(log: LogText) -> Finding | None:
    size = log.integer("max batch size: <int>")
    if size is None:
        return None
    text = sentences(
        f"The server works on at most {counted(size, 'request')} at a time, and others wait.",
        size == 1 and "Lower --max-length and set --max-batch-size to serve several users at once.",
    )
    title = "Users take turns" if size == 1 else "Requests are batched"
    return Finding("batch-limit", title, text, "problem" if size == 1 else "note", measured={"max_batch_size": size})


def _gib(mib: float | None) -> float | None:
    return mib / 1024 if mib else None
