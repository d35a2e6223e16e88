"""An Ollama Modelfile."""

import re

from tuner.core.errors import InputError
from tuner.core.knobs import DEFAULT_BATCH, DEFAULT_UBATCH
from tuner.exports import other_engines
from tuner.exports.tuned import Tuned, refuse
from tuner.llamacpp.placement import NO_DEVICES

_NUMBERS = {
    "--temp": ("temperature", float),
    "--top-k": ("top_k", int),
    "--top-p": ("top_p", float),
    "--min-p": ("min_p", float),
    "--typical": ("typical_p", float),
    "--repeat-last-n": ("repeat_last_n", int),
    "--repeat-penalty": ("repeat_penalty", float),
    "--presence-penalty": ("presence_penalty", float),
    "--frequency-penalty": ("frequency_penalty", float),
    "--seed": ("seed", int),
    "--n-predict": ("num_predict", int),
    "--keep": ("num_keep", int),
    "--main-gpu": ("main_gpu", int),
}
_CACHE_TYPES = ("f16", "q8_0", "q4_0")
GUARD = "delete_this_line_to_serve_without_a_key"


def write(tuned: Tuned) -> tuple[list[str], list[str]]:
    setup, config, notes = tuned.setup, tuned.config, []
    if setup.model.shards > 1:
        raise InputError("Ollama takes a model in one file. Join this one with llama-gguf-split --merge, and tune it.")
    parameters: dict[str, object] = {"num_ctx": setup.workload.ctx}
    if config.devices == NO_DEVICES:
        parameters["num_gpu"] = 0
    elif other_engines.moves_tensors(tuned) or "--rpc" in tuned.values:
        flags = "--rpc" if "--rpc" in tuned.values else other_engines.placing_flags(tuned)
        notes.append(
            f"{flags}: Ollama places whole layers on this machine's GPUs, so the tuned layers would not fit. "
            "It chooses num_gpu itself. Expect it to be slower."
        )
    elif config.ngl is not None:
        parameters["num_gpu"] = config.ngl
    parameters["num_batch"] = min(config.ubatch or DEFAULT_UBATCH, config.batch or DEFAULT_BATCH)
    if config.threads:
        parameters["num_thread"] = config.threads
    expressed = {"--rpc", *["--device"] * (config.devices == NO_DEVICES)}
    if (mode := other_engines.load_mode(tuned)) in ("auto", "mmap", "none"):
        parameters |= {} if mode == "auto" else {"use_mmap": str(mode == "mmap").lower()}
        expressed |= {*other_engines.LOAD_FLAGS}
    if config.batch_threads == config.threads:
        expressed.add("--threads-batch")
    if config.batch == parameters["num_batch"]:
        expressed.add("--batch-size")
    if tuned.allows_only_local_pages:  # as Ollama does unasked
        expressed.add("--cors-origins")
    found = other_engines.numbers(tuned, _NUMBERS)
    parameters |= dict(found.values())

    notes += _for_its_server(tuned) + other_engines.left_out(tuned, {*expressed, *found}, "a Modelfile")
    if tuned.has_key:
        notes.append("Your API key: Ollama has none. So `ollama create` stops at the last line, until you delete it.")
        parameters[GUARD] = "true"
    name = re.sub(r"[^a-z0-9_.]+", "-", tuned.model_id.lower())[:70].strip("-.") or "model"
    steps = (
        f"Save as Modelfile, and run: ollama create {name}-tuned -f Modelfile",
        "The speeds were not measured on Ollama, which has its own engine, samplers and chat templates.",
        *["If it runs out of memory, delete the num_gpu line."] * bool(parameters.get("num_gpu")),
    )
    lines = [f"FROM {_path(setup.model.path)}", *(f"PARAMETER {key} {value}" for key, value in parameters.items())]
    return [*tuned.heading(*steps, notes=notes), *lines], notes


def _for_its_server(tuned: Tuned) -> list[str]:
    """Notes on what Ollama sets for all models at once."""
    config, notes = tuned.config, []
    variables = {
        "OLLAMA_NUM_PARALLEL": str(tuned.setup.workload.users),
        "OLLAMA_FLASH_ATTENTION": str(int(other_engines.flash_attention(tuned))),
    }
    key, value = config.cache_type_k or "f16", config.cache_type_v or "f16"
    if key != value or key not in _CACHE_TYPES:
        notes.append(f"-ctk {key} -ctv {value}: Ollama has one type for both, out of {', '.join(_CACHE_TYPES)}.")
    elif key != "f16":
        variables["OLLAMA_KV_CACHE_TYPE"] = key
    settings = " ".join(f"{name}={value}" for name, value in (variables | tuned.set_variables).items())
    return [*notes, f"Settings of the whole server. Give these to `ollama serve`: {settings}"]


def _path(path: str) -> str:
    # Its parser drops what cannot be printed, a no-break space included, and has no escapes.
    unprintable = "|".join(re.escape(character) for character in path if not character.isprintable())
    refuse([path], unprintable or r"\x00", "a Modelfile cannot hold")
    return f'"{path}"' if path != path.strip() else path
