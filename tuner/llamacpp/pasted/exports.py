"""Reads back those exports that are neither a script nor a preset: the JSON report, a Modelfile and Python."""

import ast
import json
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

from tuner.core.knobs import KNOBS, Parameter
from tuner.llamacpp.flag_table import FLAGS, look_up, name_of
from tuner.llamacpp.flags import option_for
from tuner.llamacpp.pasted.launch import Launch
from tuner.llamacpp.pasted.reading import Reading

_NOTE_ON_KEY = "- Your API key"  # an export has this note if its format cannot hold the user's key
_MOST_DIGITS = 9


def _flags_by_parameter() -> dict[str, str]:
    """Returns the flag that each parameter of a Modelfile, and each argument of Llama(...), stands for."""
    flags = {}
    for flag in FLAGS.values():
        for name in (flag.ollama, flag.python, flag.python_sampler):
            if name:
                flags[name] = flag.name
    for knob in KNOBS.values():
        for parameter in (knob.ollama, knob.python):
            if parameter and knob.flags and parameter.name.islower():  # the others are variables of Ollama's server
                flags[parameter.name] = name_of(knob.flags[0])
    # The exports work these out from more than a flag's value.
    return flags | {
        "model_path": "--model",
        "n_ctx": "--ctx-size",
        "num_ctx": "--ctx-size",
        "lora_path": "--lora",
        "tensor_split": "--tensor-split",
        "use_mmap": "--mmap",
    }


_FLAG_OF_PARAMETER = _flags_by_parameter()


def read_report(text: str, _: Reading) -> list[Launch]:
    """Returns the launch in a report of `tune --json`. There is none if the text is something else."""
    try:
        report = json.loads(text)
        program, *words = [str(word) for word in report["argv"]]
        environment = {name: str(value) for name, value in report.get("environment", {}).items() if value}
        environment |= {str(name): "" for name in report.get("secrets", ())}
    except (ValueError, TypeError, KeyError, AttributeError):
        return []
    if words[:1] == ["serve"]:
        words = words[1:]
    return [Launch(words, program=program, environment=environment)]


def read_modelfile(text: str, _: Reading) -> list[Launch]:
    """Returns the launch that does what a Modelfile for Ollama says. There is none if the text is something else."""
    model = re.search(r"(?m)^FROM +(.+)", text)
    parameters: dict[str, Any] = dict(re.findall(r"(?m)^PARAMETER +(\w+) +(\S+)", text))
    if not model or not parameters:
        return []
    words = ["--model", re.sub(r'^"(.*)"$', r"\1", model[1].strip())]
    if batch := parameters.pop("num_batch", None):  # Ollama has one size for both
        parameters |= {"n_batch": batch, "n_ubatch": batch}
    if "main_gpu" in parameters:  # Ollama then uses no other
        words += ["--split-mode", "none"]

    # Our export names the settings of Ollama's whole server in a comment.
    comment = " ".join(re.findall(r"(?m)^#.*`ollama serve`: (.*)", text))
    variables = dict(re.findall(r"(\w+)=(\S+)", comment))
    users = variables.pop("OLLAMA_NUM_PARALLEL", "")
    if users.isdecimal():
        words += ["--parallel", users]
        if parameters.get("num_ctx", "").isdecimal():  # Ollama's context is for each user
            parameters["num_ctx"] = int(parameters["num_ctx"][:_MOST_DIGITS]) * int(users[:_MOST_DIGITS])
    if attention := variables.pop("OLLAMA_FLASH_ATTENTION", ""):
        parameters["flash_attn"] = attention == "1"
    if cache_type := variables.pop("OLLAMA_KV_CACHE_TYPE", ""):
        parameters |= {"type_k": cache_type, "type_v": cache_type}
    return [Launch(words + _words(parameters), environment=variables, may_have_key=_NOTE_ON_KEY in text)]


def read_python(text: str, reading: Reading) -> list[Launch]:
    """Returns a launch for each call of llama-cpp-python's Llama(...). The code is parsed, and never run."""
    if "Llama(" not in text:
        return []
    try:
        code = _PythonCode(ast.parse(text), reading)
    except (SyntaxError, ValueError, MemoryError):
        return []
    environment: dict[str, str] = {}
    for call in code.calls_of("os.environ.update"):
        if call.args:
            environment |= {name: str(value) for name, value in code.dictionary(call.args[0]).items()}
    launches = []
    for call in code.calls_of("Llama", "llama_cpp.Llama"):
        arguments = {"model_path": code.value(call.args[0])} if call.args else {}
        arguments |= {str(keyword.arg): code.value(keyword.value) for keyword in call.keywords}
        arguments |= code.dictionary(code.assigned.get("SAMPLING"))
        launches.append(Launch(_words(arguments), environment=environment, may_have_key=_NOTE_ON_KEY in text))
    return launches


class _PythonCode:
    """The calls and the constants of a Python file."""

    def __init__(self, tree: ast.Module, reading: Reading) -> None:
        self._reading = reading
        self._calls: list[ast.Call] = []
        self._times_set: Counter[str] = Counter()
        self.assigned: dict[str, ast.expr] = {}
        for node in ast.walk(tree):
            if isinstance(node, ast.Call):
                self._calls.append(node)
            elif isinstance(node, ast.Assign):
                self.assigned |= {target.id: node.value for target in node.targets if isinstance(target, ast.Name)}
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                self._times_set[node.id] += 1

    def calls_of(self, *functions: str) -> list[ast.Call]:
        return [call for call in self._calls if ast.unparse(call.func) in functions]

    def value(self, node: ast.expr) -> Any:
        """Returns the value of a literal, or of a name that is set to one only once. All else is a placeholder."""
        literal = node
        if isinstance(node, ast.Name) and self._times_set[node.id] == 1:
            literal = self.assigned.get(node.id, node)
        try:
            return ast.literal_eval(literal)
        except (ValueError, TypeError):
            return self._reading.as_unknown(ast.unparse(node))

    def dictionary(self, node: ast.expr | None) -> dict[str, Any]:
        """Returns the node's value if that is a dictionary, and else an empty one."""
        found = self.value(node) if node else None
        if not isinstance(found, dict):
            return {}
        return {str(name): value for name, value in found.items()}


def _words(parameters: Mapping[str, Any]) -> list[str]:
    """Returns the flags that the parameters stand for. Those that llama-server lacks are passed over."""
    words: list[str] = []
    for name, value in parameters.items():
        if name in _FLAG_OF_PARAMETER and value is not None:
            flag = _FLAG_OF_PARAMETER[name]
            words += option_for(flag, _flag_value(flag, value)) or ()
    return words


def _flag_value(flag: str, value: Any) -> str:
    """Returns a parameter's value as llama-server writes it."""
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, list):
        return ",".join(str(item) for item in value)
    if not isinstance(value, int):
        return str(value)
    if flag == "--n-gpu-layers" and value == -1:
        return "all"
    return _choices_by_number(flag).get(value, str(value))


def _choices_by_number(spelling: str) -> dict[Any, str]:
    """llama-cpp-python takes a number where llama-server takes a name, such as 8 for q8_0."""
    flag = look_up(spelling)
    parameter: Parameter | None = KNOBS[flag.knob].python if flag.knob else None
    if parameter and parameter.codes:
        return {code: choice for choice, code in parameter.codes.items() if not isinstance(code, bool)}
    return dict(enumerate(flag.choices))
