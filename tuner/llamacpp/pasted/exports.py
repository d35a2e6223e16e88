"""Reads back those exports that are neither a script nor a preset: the JSON report, a Modelfile and Python."""

import ast
import json
import re
from collections.abc import Mapping
from typing import Any

from tuner.llamacpp.flags import option_for
from tuner.llamacpp.pasted.launch import Launch
from tuner.llamacpp.pasted.reading import Reading

# The flag for each name, where it is not simply named after it.
_FLAG_NAMES = {
    "model_path": "model", "n_ctx": "ctx-size", "num_ctx": "ctx-size", "num_gpu": "n-gpu-layers",
    "n_batch": "batch-size", "n_ubatch": "ubatch-size", "n_threads": "threads", "num_thread": "threads",
    "n_threads_batch": "threads-batch", "type_k": "cache-type-k", "type_v": "cache-type-v", "use_mmap": "mmap",
    "use_mlock": "mlock", "offload_kqv": "kv-offload", "embedding": "embeddings", "lora_path": "lora",
    "last_n_tokens_size": "repeat-last-n", "rope_scaling_type": "rope-scaling", "pooling_type": "pooling",
    "temperature": "temp", "typical_p": "typical", "max_tokens": "n-predict", "num_predict": "n-predict",
    "num_keep": "keep",
}  # fmt: skip
_SAME_NAMES = """
n_gpu_layers flash_attn swa_full op_offload spm_infill tensor_split split_mode main_gpu seed rope_freq_base
rope_freq_scale yarn_orig_ctx yarn_ext_factor yarn_attn_factor yarn_beta_fast yarn_beta_slow top_k top_p min_p
repeat_last_n repeat_penalty presence_penalty frequency_penalty
""".split()  # noqa: SIM905
_CACHE_TYPES = {0: "f32", 1: "f16", 2: "q4_0", 3: "q4_1", 6: "q5_0", 7: "q5_1", 8: "q8_0", 20: "iq4_nl", 30: "bf16"}
_NUMBERED = {
    "type_k": _CACHE_TYPES,
    "type_v": _CACHE_TYPES,
    "split_mode": dict(enumerate(("none", "layer", "row"))),
    "rope_scaling_type": dict(enumerate(("none", "linear", "yarn"))),
    "pooling_type": dict(enumerate(("none", "mean", "cls", "last", "rank"))),
}
_HAD_A_KEY = "- Your API key"  # the note of a format that cannot hold one


def read_report(text: str, _: Reading) -> list[Launch]:
    try:
        report = json.loads(text)
        program, *words = map(str, report["argv"])
        environment = {name: str(value) for name, value in report.get("environment", {}).items() if value}
        environment |= dict.fromkeys(map(str, report.get("secrets", ())), "")
    except (ValueError, TypeError, KeyError, AttributeError):
        return []
    return [Launch(words[1:] if words[:1] == ["serve"] else words, program=program, environment=environment)]


def read_modelfile(text: str, _: Reading) -> list[Launch]:
    model = re.search(r"(?m)^FROM +(.+)", text)
    parameters: dict[str, Any] = dict(re.findall(r"(?m)^PARAMETER +(\w+) +(\S+)", text))
    if not model or not parameters:
        return []
    if batch := parameters.get("num_batch"):
        parameters |= {"n_batch": batch, "n_ubatch": batch}
    served = " ".join(re.findall(r"(?m)^#.*`ollama serve`: (.*)", text))
    variables = dict(re.findall(r"(\w+)=(\S+)", served))
    words = ["--model", re.sub(r'^"(.*)"$', r"\1", model[1].strip())]
    if (users := variables.pop("OLLAMA_NUM_PARALLEL", "")).isdecimal():
        words += ["--parallel", users]
        if parameters.get("num_ctx", "").isdecimal():  # Ollama's is for each user
            parameters["num_ctx"] = int(parameters["num_ctx"][:9]) * int(users[:9])
    if attention := variables.pop("OLLAMA_FLASH_ATTENTION", ""):
        parameters["flash_attn"] = attention == "1"
    if cache := variables.pop("OLLAMA_KV_CACHE_TYPE", ""):
        parameters |= {"type_k": cache, "type_v": cache}
    return [Launch(words + _words(parameters), environment=variables, may_have_key=_HAD_A_KEY in text)]


def read_python(text: str, reading: Reading) -> list[Launch]:
    """The arguments of llama-cpp-python's Llama(...). The code is parsed, and never run."""
    if "Llama(" not in text:
        return []
    try:
        nodes = list(ast.walk(ast.parse(text)))
    except (SyntaxError, ValueError, MemoryError):
        return []
    constants = {
        target.id: node.value
        for node in nodes
        if isinstance(node, ast.Assign)
        for target in node.targets
        if isinstance(target, ast.Name)
    }
    names = [node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]

    def value(node: ast.expr) -> Any:
        is_constant = isinstance(node, ast.Name) and names.count(node.id) == 1
        try:
            return ast.literal_eval(constants.get(ast.unparse(node), node) if is_constant else node)
        except (ValueError, TypeError):
            return reading.as_unknown(ast.unparse(node))[0]

    def mapping(node: ast.expr | None) -> dict[str, Any]:
        found = value(node) if node else None
        return {str(name): each for name, each in found.items()} if isinstance(found, dict) else {}

    calls = [node for node in nodes if isinstance(node, ast.Call)]
    environment: dict[str, str] = {}
    for call in calls:
        if call.args and ast.unparse(call.func) == "os.environ.update":
            environment |= {name: str(each) for name, each in mapping(call.args[0]).items()}
    launches = []
    for call in calls:
        if ast.unparse(call.func) in ("Llama", "llama_cpp.Llama"):
            arguments = {"model_path": value(call.args[0])} if call.args else {}
            arguments |= {str(keyword.arg): value(keyword.value) for keyword in call.keywords}
            words = _words(arguments | mapping(constants.get("SAMPLING")))
            launches.append(Launch(words, environment=environment, may_have_key=_HAD_A_KEY in text))
    return launches


def _words(arguments: Mapping[str, Any]) -> list[str]:
    words: list[str] = []
    for name, value in arguments.items():
        if value is None or (name not in _FLAG_NAMES and name not in _SAME_NAMES):
            continue
        if isinstance(value, bool):
            value = "on" if value else "off"
        elif isinstance(value, list):
            value = ",".join(map(str, value))
        elif isinstance(value, int):
            value = "all" if (name, value) == ("n_gpu_layers", -1) else _NUMBERED.get(name, {}).get(value, value)
        words += option_for(_FLAG_NAMES.get(name, name), str(value)) or ()
    return words
