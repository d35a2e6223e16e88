"""The traps in a command, as far as its text alone shows them."""

from collections.abc import Iterator

from tuner.core.knobs import DEFAULT_BATCH, DEFAULT_UBATCH
from tuner.llamacpp.flag_table import FLAGS, look_up, name_of
from tuner.llamacpp.flags import last_values
from tuner.llamacpp.network_exposure import is_on_loopback
from tuner.llamacpp.pasted.command import PastedCommand, Remark, setting_value
from tuner.llamacpp.secrets import secret_of

_PLACING = ("--n-cpu-moe", "--cpu-moe", "--n-cpu-ffn", "--override-tensor", "--tensor-split")
_UNQUANTISED = ("f16", "bf16", "f32")


def traps_in(command: PastedCommand) -> Iterator[Remark]:
    given = last_values(command.options)
    for find in (_context, _batches, _placement, _cache, _companions, _exposure, _values):
        yield from find(command, given)


def _context(command: PastedCommand, given: dict[str, str]) -> Iterator[Remark]:
    total, slots = int(command.settings.get("ctx", 0)), command.users
    figures: dict[str, int | float | str] = {"ctx": total, "parallel": slots, "tokens_per_slot": total // slots}
    if total > 0 and slots > 1 and "--kv-unified" in given:
        text = (
            f"With -kvu, the {slots} slots share {total:,} tokens. Any one of them may take up what the others leave."
        )
        yield Remark("context-shared", text, figures)
    elif total > 0 and slots > 1:
        text = (
            f"-np {slots} divides -c {total}: each slot holds {total // slots:,} tokens. "
            f"For {total:,} each, give -c {total * slots}."
        )
        yield Remark("context-divided", text, figures)
    elif command.settings.get("ctx") == 0:
        yield Remark("context-whole", "-c 0 asks for the whole context that the model was trained on.")
    elif not command.ctx and "--ctx-size" not in given:
        text = "No context size is set, so llama-server takes the model's own, and --fit may shrink it. Give -c."
        yield Remark("context-unset", text)


def _batches(command: PastedCommand, given: dict[str, str]) -> Iterator[Remark]:
    ubatch, batch = int(command.settings.get("ubatch", 0)), int(command.settings.get("batch", DEFAULT_BATCH))
    if ubatch > batch > 0:
        text = f"-ub {ubatch} is silently cut to the batch size of {batch}. Give -b {ubatch} as well."
        yield Remark("ubatch-cut", text, {"ubatch": ubatch, "batch": batch, "effective_ubatch": batch})


def _placement(command: PastedCommand, given: dict[str, str]) -> Iterator[Remark]:
    placing = [] if command.settings.get("ngl", "auto") in ("auto", -1) else ["-ngl"]
    placing += dict.fromkeys(flag for flag, *_ in command.options if name_of(flag) in _PLACING)
    if placing and given.get("--fit") not in ("off", "0", "false"):
        text = f"With {' and '.join(placing)} set, --fit gives up placing the model, so nothing keeps it within VRAM."
        yield Remark("fit-gives-up", text)
    rules = [
        rule for o in command.options if name_of(o[0]) == "--override-tensor" for rule in "".join(o[1:]).split(",")
    ]
    if len(rules) + len(given.keys() & set(_PLACING[:3])) > 1 and rules:
        text = "Rules that place tensors apply in the order written, and the first that matches a tensor wins."
        for index, rule in enumerate(rules):
            broad = rule.rpartition("=")[0]
            if broad and (later := next((other for other in rules[index + 1 : index + 50] if broad in other), None)):
                text += f" So {rule} may leave nothing for {later}, which follows it."
                break
        yield Remark("override-order", text, {"rules": len(rules)})


def _cache(command: PastedCommand, given: dict[str, str]) -> Iterator[Remark]:
    key, value = (command.settings.get(name, "f16") for name in ("cache_type_k", "cache_type_v"))
    if value not in _UNQUANTISED and command.settings.get("flash_attn") == "off":
        yield Remark("cache-needs-flash-attention", f"-ctv {value} needs flash attention, which is off here.")
    if key != value or key in ("q4_1", "q5_0", "q5_1"):
        text = f"With a {key} key cache and a {value} value cache, older CUDA builds move attention to the CPU."
        yield Remark("cache-types-slow", f"{text} q8_0 for both is safe.")


def _companions(command: PastedCommand, given: dict[str, str]) -> Iterator[Remark]:
    settings = command.settings
    ubatch = min(int(settings.get("ubatch", DEFAULT_UBATCH)), int(settings.get("batch", DEFAULT_BATCH)))
    if given.keys() & {"--mmproj", "--mmproj-url"}:
        text = f"The projector takes memory of its own, and some models need an image to fit -ub, here {ubatch} tokens."
        yield Remark("ubatch-floor", text, {"ubatch": ubatch})
    elif given.keys() & {"--embeddings", "--reranking"}:
        text = f"An input to embed or rank must fit -ub, so those over {ubatch} tokens can be refused."
        yield Remark("ubatch-floor", text, {"ubatch": ubatch})
    elif "--hf-repo" in given and "--no-mmproj" not in given:
        text = "-hf also loads the repository's projector, if it has one. --no-mmproj saves that memory."
        yield Remark("projector-unasked", text)
    if given.keys() & {"--model-draft", "--hf-repo-draft"}:
        yield Remark("draft-memory", "The draft model has weights, a cache and a compute buffer of its own.")


def _exposure(command: PastedCommand, given: dict[str, str]) -> Iterator[Remark]:
    for variable in dict.fromkeys(filter(None, map(secret_of, command.options))):
        text = f"A secret is not kept. The exported command reads it from {variable}, and does not start without it."
        yield Remark("secret-removed", text, {"variable": variable})
    if not is_on_loopback(given) and not given.keys() & {"--api-key", "--api-key-file"}:
        text = f"With --host {given['--host']} and no key, anyone who reaches the port can use the server."
        yield Remark("open-to-network", text)


def _values(command: PastedCommand, given: dict[str, str]) -> Iterator[Remark]:
    seen: dict[str, int | str] = {}
    for option in command.options:
        name, written = name_of(option[0]), " ".join(option)[:80]
        if not look_up(name).setting or any(unknown in written for unknown in (*command.unknown, "\u2039")):
            continue
        if (value := setting_value(option)) is None:
            yield Remark("value-unreadable", f"{written} has no value that llama-server can read.")
            continue
        if isinstance(value, int) and str(value) != option[1].strip(" +"):
            yield Remark("value-cut-short", f"llama-server reads {written} as {value}.", {"value": value})
        if seen.get(name, value) != value:
            yield Remark("flag-repeated", f"{option[0]} is set more than once: {value} replaces {seen[name]}.")
        seen[name] = value
    if unknown := [flag for flag in given if flag not in FLAGS]:
        yield Remark("flag-unknown", f"Not known as flags of llama-server: {', '.join(unknown[:20])}.")
