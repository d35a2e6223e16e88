"""The traps in a command's flags, as far as they show without the model or the machine."""

from collections.abc import Iterator

from tuner.core.knobs import DEFAULT_BATCH, DEFAULT_UBATCH
from tuner.llamacpp.flag_table import FLAGS, look_up, name_of
from tuner.llamacpp.flags import FALSE, all_values, last_values
from tuner.llamacpp.network_exposure import is_on_loopback
from tuner.llamacpp.pasted.command import PastedCommand, Remark, setting_value
from tuner.llamacpp.pasted.reading import UNDECIDED_START
from tuner.llamacpp.secrets import KEY_FLAGS, secrets_in

_FLAGS_THAT_ADD_RULES = ("--n-cpu-moe", "--cpu-moe", "--n-cpu-ffn")  # as --override-tensor does
_PLACING_FLAGS = (*_FLAGS_THAT_ADD_RULES, "--override-tensor", "--tensor-split")
_UNQUANTISED = ("f16", "bf16", "f32")
_SLOW_ON_OLDER_CUDA = ("q4_1", "q5_0", "q5_1")
_MOST_RULES_COMPARED = 50
_MOST_FLAGS_NAMED = 20
_LONGEST_QUOTE = 80


def traps_in(command: PastedCommand) -> Iterator[Remark]:
    given = last_values(command.options)
    yield from _context(command, given)
    yield from _batches(command)
    yield from _placement(command, given)
    yield from _order_of_rules(command, given)
    yield from _cache(command)
    yield from _companions(command, given)
    yield from _exposure(command, given)
    yield from _values(command)
    unknown = [flag for flag in given if flag not in FLAGS]
    if unknown:
        yield Remark("flag-unknown", f"Not known as flags of llama-server: {', '.join(unknown[:_MOST_FLAGS_NAMED])}.")


def _context(command: PastedCommand, given: dict[str, str]) -> Iterator[Remark]:
    total = int(command.settings.get("ctx", 0))
    slots = command.users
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


def _batches(command: PastedCommand) -> Iterator[Remark]:
    ubatch = int(command.settings.get("ubatch", 0))
    batch = int(command.settings.get("batch", DEFAULT_BATCH))
    if ubatch > batch > 0:
        text = f"-ub {ubatch} is silently cut to the batch size of {batch}. Give -b {ubatch} as well."
        yield Remark("ubatch-cut", text, {"ubatch": ubatch, "batch": batch, "effective_ubatch": batch})


def _placement(command: PastedCommand, given: dict[str, str]) -> Iterator[Remark]:
    placing = [flag for flag, *_ in command.options if name_of(flag) in _PLACING_FLAGS]
    if command.settings.get("ngl", "auto") not in ("auto", -1):
        placing.insert(0, "-ngl")
    if placing and given.get("--fit") not in FALSE:
        flags = " and ".join(dict.fromkeys(placing))
        text = f"With {flags} set, --fit gives up placing the model, so nothing keeps it within VRAM."
        yield Remark("fit-gives-up", text)


def _order_of_rules(command: PastedCommand, given: dict[str, str]) -> Iterator[Remark]:
    rules = [rule for value in all_values(command.options, "--override-tensor") for rule in value.split(",")]
    has_other_rules = any(flag in given for flag in _FLAGS_THAT_ADD_RULES)
    if len(rules) > 1 or (rules and has_other_rules):
        text = "Rules that place tensors apply in the order written, and the first that matches a tensor wins."
        yield Remark("override-order", text + _shadowed_rule(rules), {"rules": len(rules)})


def _shadowed_rule(rules: list[str]) -> str:
    """Returns a sentence on the first rule whose pattern is a part of a later one, if there is such a rule."""
    for index, rule in enumerate(rules):
        pattern = rule.rpartition("=")[0]
        for later in rules[index + 1 : index + _MOST_RULES_COMPARED]:
            if pattern and pattern in later:
                return f" So {rule} may leave nothing for {later}, which follows it."
    return ""


def _cache(command: PastedCommand) -> Iterator[Remark]:
    settings = command.settings
    key_type = settings.get("cache_type_k", "f16")
    value_type = settings.get("cache_type_v", "f16")
    if value_type not in _UNQUANTISED and settings.get("flash_attn") == "off":
        yield Remark("cache-needs-flash-attention", f"-ctv {value_type} needs flash attention, which is off here.")
    if key_type != value_type or key_type in _SLOW_ON_OLDER_CUDA:
        text = (
            f"With a {key_type} key cache and a {value_type} value cache, older CUDA builds move attention to the CPU. "
            "q8_0 for both is safe."
        )
        yield Remark("cache-types-slow", text)


def _companions(command: PastedCommand, given: dict[str, str]) -> Iterator[Remark]:
    """Yields remarks on a projector, embeddings and a draft model."""
    settings = command.settings
    ubatch = min(int(settings.get("ubatch", DEFAULT_UBATCH)), int(settings.get("batch", DEFAULT_BATCH)))
    if "--mmproj" in given or "--mmproj-url" in given:
        text = f"The projector takes memory of its own, and some models need an image to fit -ub, here {ubatch} tokens."
        yield Remark("ubatch-floor", text, {"ubatch": ubatch})
    elif "--embeddings" in given or "--reranking" in given:
        text = f"An input to embed or rank must fit -ub, so those over {ubatch} tokens can be refused."
        yield Remark("ubatch-floor", text, {"ubatch": ubatch})
    elif "--hf-repo" in given and "--no-mmproj" not in given:
        text = "-hf also loads the repository's projector, if it has one. --no-mmproj saves that memory."
        yield Remark("projector-unasked", text)
    if "--model-draft" in given or "--hf-repo-draft" in given:
        yield Remark("draft-memory", "The draft model has weights, a cache and a compute buffer of its own.")


def _exposure(command: PastedCommand, given: dict[str, str]) -> Iterator[Remark]:
    for variable in secrets_in(command.options):
        text = f"A secret is not kept. The exported command reads it from {variable}, and does not start without it."
        yield Remark("secret-removed", text, {"variable": variable})
    if not is_on_loopback(given) and KEY_FLAGS.isdisjoint(given):
        text = f"With --host {given['--host']} and no key, anyone who reaches the port can use the server."
        yield Remark("open-to-network", text)


def _values(command: PastedCommand) -> Iterator[Remark]:
    """Yields remarks on settings that llama-server cannot read, reads only in part, or is given twice."""
    earlier_values: dict[str, int | str] = {}
    for option in command.options:
        flag = look_up(option[0])
        written = " ".join(option)[:_LONGEST_QUOTE]
        has_placeholder = UNDECIDED_START in written or any(unknown in written for unknown in command.unknown)
        if not flag.setting or has_placeholder:
            continue
        value = setting_value(option)
        if value is None:
            yield Remark("value-unreadable", f"{written} has no value that llama-server can read.")
            continue
        if isinstance(value, int) and str(value) != option[1].strip(" +"):
            yield Remark("value-cut-short", f"llama-server reads {written} as {value}.", {"value": value})
        earlier = earlier_values.get(flag.name, value)
        if earlier != value:
            yield Remark("flag-repeated", f"{option[0]} is set more than once: {value} replaces {earlier}.")
        earlier_values[flag.name] = value
