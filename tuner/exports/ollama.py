"""An Ollama Modelfile."""

import re
from dataclasses import replace

from tuner.core.knobs import DEFAULT_BATCH, DEFAULT_UBATCH, Config
from tuner.exports import other_engines
from tuner.exports.tuned import ConfigFile, Tuned, refuse_if_found
from tuner.llamacpp.placement import NO_DEVICES

GUARD = "delete_this_line_to_serve_without_a_key"
_CACHE_TYPES = ("f16", "q8_0", "q4_0")
_SERVER_VARIABLE_PREFIX = "OLLAMA_"
_LONGEST_NAME = 70
_OTHER_PLACING_FLAGS = {"--override-tensor", "--n-cpu-ffn", "--cpu-moe", "--tensor-split", "--device"}


def write(tuned: Tuned) -> ConfigFile:
    setup = tuned.setup
    config, notes = _nearest_config(tuned)
    knobs = other_engines.translate_knobs(config, "ollama")
    others = other_engines.translate_flags(tuned, lambda flag: flag.ollama)
    # Ollama takes main_gpu to mean that no other GPU is used.
    if tuned.values.get("--split-mode") == "none":
        others.parameters.setdefault("main_gpu", 0)
        others.flags.add("--split-mode")
    else:
        others.parameters.pop("main_gpu", None)
        others.flags.discard("--main-gpu")

    parameters: dict[str, object] = {"num_ctx": setup.workload.ctx}
    variables: dict[str, object] = {"OLLAMA_NUM_PARALLEL": setup.workload.users}
    for name, value in (knobs.parameters | others.parameters).items():
        if name.startswith(_SERVER_VARIABLE_PREFIX):
            variables[name] = value
        else:
            parameters[name] = value
    variables.update(tuned.set_variables)

    settings = " ".join(f"{name}={value}" for name, value in variables.items())
    notes.append(f"Settings of the whole server. Give these to `ollama serve`: {settings}")
    notes += other_engines.left_out(tuned, knobs.flags | others.flags | _implied_flags(tuned, config), "a Modelfile")
    if tuned.has_key:
        notes.append("Your API key: Ollama has none. So `ollama create` stops at the last line, until you delete it.")
        parameters[GUARD] = "true"

    steps = [
        f"Save as Modelfile, and run: ollama create {_model_name(tuned)}-tuned -f Modelfile",
        "The speeds were not measured on Ollama, which brings its own llama.cpp, samplers and chat templates.",
    ]
    if setup.model.shards > 1:
        steps.append("For an Ollama that cannot take a split model, join the files with llama-gguf-split --merge.")
    if config.ngl:
        steps.append("If it runs out of memory, delete the num_gpu line.")
    lines = tuned.heading(steps, notes)
    lines += [f"FROM {_path(file)}" for file in setup.model.files]
    lines += [f"PARAMETER {name} {value}" for name, value in parameters.items()]
    return ConfigFile(lines, notes)


def _nearest_config(tuned: Tuned) -> tuple[Config, list[str]]:
    """Returns the setting nearest to the tuned one that Ollama can run, and a note for each difference."""
    config = other_engines.explicit_config(tuned)
    notes = []
    # Ollama has one size for both the batch and the micro-batch.
    config = replace(config, ubatch=min(config.ubatch or DEFAULT_UBATCH, config.batch or DEFAULT_BATCH))

    uses_rpc = "--rpc" in tuned.values
    if config.devices == NO_DEVICES:
        config = replace(config, ngl=0)
    elif uses_rpc or other_engines.moves_tensors(tuned):
        config = replace(config, ngl=None)
        flags = "--rpc" if uses_rpc else other_engines.placing_flags(tuned)
        notes.append(
            f"{flags}: a Modelfile has no such setting, and without it the tuned layers would not fit. "
            "So num_gpu is left out, and Ollama places the model itself, from 0.30 on with llama-server's --fit."
        )
        if not uses_rpc and (variables := _placing_variables(tuned)):
            notes.append(
                f"For the tuned placement, start Ollama 0.30 or later with {variables}. "
                "That holds for every model that it loads."
            )

    key_type = config.cache_type_k or "f16"
    value_type = config.cache_type_v or "f16"
    if key_type != value_type or key_type not in _CACHE_TYPES:
        config = replace(config, cache_type_k=None, cache_type_v=None)
        notes.append(
            f"-ctk {key_type} -ctv {value_type}: Ollama has one type for both, out of {', '.join(_CACHE_TYPES)}."
        )
    return config, notes


def _placing_variables(tuned: Tuned) -> str:
    """Returns the variables with which Ollama's llama-server would place the model as tuned, if they can say it all."""
    given = tuned.values
    if not {"--n-gpu-layers", "--n-cpu-moe"} <= given.keys() or given.keys() & _OTHER_PLACING_FLAGS:
        return ""
    return f"LLAMA_ARG_N_GPU_LAYERS={given['--n-gpu-layers']} LLAMA_ARG_N_CPU_MOE={given['--n-cpu-moe']}"


def _implied_flags(tuned: Tuned, config: Config) -> set[str]:
    """Returns the flags that need no parameter, because Ollama does the same unasked or a note explains them."""
    implied = {"--rpc", "--cache-type-k", "--cache-type-v"}
    if config.devices == NO_DEVICES:
        implied.add("--device")
    if config.batch_threads == config.threads:
        implied.add("--threads-batch")
    if config.batch == config.ubatch:
        implied.add("--batch-size")
    if tuned.values.get("--cors-origins") == "localhost":
        implied.add("--cors-origins")
    return implied


def _model_name(tuned: Tuned) -> str:
    name = re.sub(r"[^a-z0-9_.]+", "-", tuned.model_id.lower())
    return name[:_LONGEST_NAME].strip("-.") or "model"


def _path(path: str) -> str:
    """Returns the path as a Modelfile writes it."""
    # Ollama's parser drops what cannot be printed, a no-break space included, and has no escapes.
    unprintable = "|".join(re.escape(character) for character in path if not character.isprintable())
    if unprintable:
        refuse_if_found(unprintable, [path], "a Modelfile cannot hold")
    return f'"{path}"' if path != path.strip() else path
