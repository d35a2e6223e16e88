"""The chain in words, as a table and as JSON."""

from typing import Any

from tuner.core.estimate import Estimate
from tuner.core.knobs import json_fields
from tuner.core.units import counted, figure_text, size_text
from tuner.features.ubatch.chain import Link, Step, UbatchChain

HEADINGS = (
    "-ub",
    "Buffer",
    "CPU layers (displaced)",
    "Prompt, t/s",
    "Reply, t/s",
    "Wins at prompt : reply",
    "Trial: pp / tg",
)
LEGEND = (
    "Each row is compared with the one above. Speeds and ratios are predicted from the trials, and layers are "
    "calculated. Buffers are calculated, or measured where marked *. The last column is measured: ≈ marks a shorter "
    "probe scaled up, and † a trial in which other flags differed."
)


def answer(chain: UbatchChain) -> list[str]:
    """The first sentence is the headline."""
    step, prompt = chain.overall, f"a prompt of {chain.prompt_tokens:,} tokens"
    if not step:
        return ["There is nothing to compare.", "This session leaves no choice of micro-batches that fit."]
    if step.wins == "never":
        return [
            f"A micro-batch above {step.smaller} gains nothing here.",
            f"None is predicted to read {prompt} faster by more than the noise. {_cost(chain, step)}",
        ]
    chain_text = f"{_cost(chain, step)} Reading {prompt} is predicted to be {_gain(step.pp)}."
    if not step.prompt_per_reply:
        return [f"Here you can have both, with -ub {step.larger}.", chain_text]
    ratio, own = step.prompt_per_reply, chain.prompt_tokens / chain.gen_tokens
    side = (
        "the larger wins" if own > ratio.high else "the smaller wins" if own < ratio.low else "it is too close to call"
    )
    return [
        f"-ub {step.larger} beats {step.smaller} when the prompt is over {figure_text(ratio.value)} times as long as "
        "the reply (predicted).",
        chain_text,
        f"The ratio's 95% interval is {figure_text(ratio.low)} to {figure_text(ratio.high)}. This session's request "
        f"has a ratio of {figure_text(own)}, so {side}.",
    ]


def table(chain: UbatchChain) -> list[tuple[str, ...]]:
    return [_row(link, link.ubatch == chain.result_ubatch) for link in chain.links]


def chain_report(chain: UbatchChain) -> dict[str, Any]:
    """The JSON object of `ubatch --json`."""
    bases = dict.fromkeys(("pp", "tg", "wins", "prompt_per_reply"), "predicted")
    bases |= dict.fromkeys(("cpu_layers", "cpu_weights_mib", "layers_displaced", "weights_displaced_mib"), "calculated")
    return json_fields(chain) | {"answer": answer(chain), "basis": bases}


def _gain(ratio: Estimate) -> str:
    return f"{ratio.value:.1f} times as fast" if ratio.value >= 2 else f"{ratio.value - 1:.0%} faster"


def _cost(chain: UbatchChain, step: Step) -> str:
    grows = f"From -ub {step.smaller} to {step.larger}, the compute buffer grows by {size_text(step.buffer_added_mib)}"
    if step.weights_displaced_mib <= 0:
        where = "and pushes no weights off the GPU" if chain.has_gpu else "in RAM, where it displaces nothing"
        return f"{grows} {where} (calculated), so generation is no slower."
    layers = counted(step.layers_displaced, "layer")
    loss = f"to be {1 - step.tg.value:.0%} slower" if step.tg.high < 0.995 else "to lose no more than the noise"
    return (
        f"{grows} and pushes {size_text(step.weights_displaced_mib)} of weights, from {layers}, off the GPU "
        f"(calculated). Generation then reads them from RAM, and is predicted {loss}."
    )


def _row(link: Link, is_result: bool) -> tuple[str, ...]:
    step, seen = link.step, link.measured
    name = f"{link.ubatch}{' (result)' * is_result}"
    buffer = f"{link.buffer_mib:,.0f} MiB{'*' * (link.buffer_basis == 'measured')}"
    if not link.fits:
        return name, buffer, "does not fit", "", "", "", ""
    layers, pp, tg, wins, measured = (
        str(link.cpu_layers),
        figure_text(link.pp.value),
        figure_text(link.tg.value),
        "",
        "",
    )
    if step:
        layers += f" ({step.layers_displaced:+})" * bool(step.layers_displaced)
        pp += f" ({step.pp.value - 1:+.0%})" * step.pp.is_a_change
        tg += f" ({step.tg.value - 1:+.0%})" * step.tg.is_a_change
        ratio = step.prompt_per_reply
        wins = f"over {figure_text(ratio.value)} : 1" if ratio else "any" if step.wins == "always" else "no clear gain"
    if seen:
        marks = "≈ " * (seen.basis == "scaled"), " †" * (seen.config != link.config)
        measured = f"{marks[0]}{figure_text(seen.pp)} / {figure_text(seen.tg)}{marks[1]}"
    return name, buffer, layers, pp, tg, wins, measured
