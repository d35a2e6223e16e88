"""llama-cpp-python's low-level API, set up as llama-server sets it up. Only the worker process imports this."""

import contextlib
import ctypes
import functools
import os
import sys
import time
from collections.abc import Iterator, Sequence
from typing import Any

import llama_cpp
from llama_cpp import llama_cpp as bindings

from tuner.core.knobs import DEFAULT_BATCH, DEFAULT_UBATCH, KNOBS, Config, Parameter, Value
from tuner.core.units import MIB
from tuner.engines.processor import instruction_sets, require_avx2
from tuner.models.model import EXPERT_TENSORS, FFN_TENSORS

VERSION = f"llama-cpp-python {llama_cpp.__version__}"
_api: Any = bindings
_DEBUG = 1  # ggml_log_level
_GPU, _INTEGRATED_GPU = 1, 2  # ggml_backend_dev_type
# These parameters point to arrays, which Weights builds itself.
_ARRAYS = ("tensor_buft_overrides", "devices", "tensor_split")
# What llama-server takes for a knob that is not set.
_SERVER_DEFAULTS: dict[str, Value] = {
    "ngl": -1, "ubatch": DEFAULT_UBATCH, "batch": DEFAULT_BATCH, "flash_attn": "auto", "load_mode": "auto",
    "cache_type_k": "f16", "cache_type_v": "f16",
}  # fmt: skip
_size_lines: list[str] = []


class LlamaError(Exception):
    pass


def _log(level: int, text: bytes, _: object) -> None:
    if level != _DEBUG:
        line = text.decode(errors="replace")
        sys.stderr.write(line)
        if "buffer size" in line or "using device" in line:
            _size_lines.append(line.strip())


_LOG_CALLBACK = _api.llama_log_callback(_log)  # must stay referenced


@functools.cache
def start() -> None:
    _api.llama_log_set(_LOG_CALLBACK, None)
    # The installers' back ends are libraries of their own. llama.cpp skips Vulkan's where there is no driver.
    if not _ggml("ggml_backend_reg_count", ctypes.c_size_t):
        require_avx2(instruction_sets())
        _ggml("ggml_backend_load_all_from_path", None, os.fsencode(_api._base_path))
    _api.llama_backend_init()


@contextlib.contextmanager
def sizes_logged() -> Iterator[list[str]]:
    """The log lines about buffers and devices, complete when the block ends."""
    lines: list[str] = []
    _size_lines.clear()
    yield lines
    lines += _size_lines


def _ggml(name: str, result: Any, *arguments: Any) -> Any:
    # Only the libraries that llama-cpp-python loaded share its device registry. Windows does not look for a symbol
    # in a library's dependencies, so there they are named.
    libraries = [_api._lib]
    if sys.platform == "win32":
        libraries = [ctypes.CDLL(str(_api._base_path / f"{part}.dll")) for part in ("ggml", "ggml-base")]
    function = next(getattr(library, name) for library in libraries if hasattr(library, name))
    function.restype = result
    return function(*arguments)


def gpus() -> list[tuple[str, str, float, float]]:
    """Name, description, and total and free MiB of the devices that llama.cpp would use."""
    found: dict[int, list[tuple[str, str, float, float]]] = {_GPU: [], _INTEGRATED_GPU: []}
    for index in range(_ggml("ggml_backend_dev_count", ctypes.c_size_t)):
        device = ctypes.c_void_p(_ggml("ggml_backend_dev_get", ctypes.c_void_p, ctypes.c_size_t(index)))
        if (kind := _ggml("ggml_backend_dev_type", ctypes.c_int, device)) in found:
            free, total = ctypes.c_size_t(), ctypes.c_size_t()
            _ggml("ggml_backend_dev_memory", None, device, ctypes.byref(free), ctypes.byref(total))
            name, text = (
                _ggml(f"ggml_backend_dev_{part}", ctypes.c_char_p, device) for part in ("name", "description")
            )
            found[kind].append((name.decode(), text.decode(errors="replace"), total.value // MIB, free.value // MIB))
    return found[_GPU] or found[_INTEGRATED_GPU]


class _Override(ctypes.Structure):
    _fields_ = (("pattern", ctypes.c_char_p), ("buffer_type", ctypes.c_void_p))


class Weights:
    def __init__(self, path: str, config: Config, allocate: bool = True) -> None:
        on_cpu = [(EXPERT_TENSORS, config.ncmoe), (FFN_TENSORS, config.ncffn)]
        patterns = [rf"blk\.{layer}{tensors}".encode() for tensors, count in on_cpu for layer in range(count or 0)]
        cpu = _ggml("ggml_backend_cpu_buffer_type", ctypes.c_void_p)
        # Ends with a null entry, and must live as long as the model.
        self._overrides = (_Override * (len(patterns) + 1))(*(_Override(pattern, cpu) for pattern in patterns))
        parameters = _api.llama_model_default_params()
        parameters.tensor_buft_overrides = ctypes.addressof(self._overrides) if patterns else None
        if not allocate:
            config = config.with_settings({"load_mode": "none"})
        for name, value in (_SERVER_DEFAULTS | config.settings()).items():
            _set_parameter(parameters, KNOBS[name].model_parameter, value)
        parameters.no_alloc = not allocate
        if config.devices:
            names = [name.encode() for name in config.devices.split(",") if name != "none"]
            handles = [_ggml("ggml_backend_dev_by_name", ctypes.c_void_p, name) for name in names]
            self._devices = (ctypes.c_void_p * (len(names) + 1))(*handles)
            parameters.devices = ctypes.addressof(self._devices)
        if shares := config.shares():
            self._split = (ctypes.c_float * max(len(shares), _api.llama_max_devices()))(*shares)
            parameters.tensor_split = self._split
        self.handle = _api.llama_model_load_from_file(os.fsencode(path), parameters)
        if not self.handle:
            raise LlamaError("could not load the model")
        self.vocabulary: int = _api.llama_vocab_n_tokens(_api.llama_model_get_vocab(self.handle))

    def free(self) -> None:
        _api.llama_model_free(self.handle)


class Context:
    def __init__(self, weights: Weights, config: Config, ctx: int, users: int) -> None:
        parameters = _api.llama_context_default_params()
        parameters.n_ctx = ctx * users
        parameters.n_seq_max = parameters.n_outputs_max = users  # by default, logits are reserved for a whole batch
        parameters.n_outputs_max_per_seq = 1
        for name, value in (_SERVER_DEFAULTS | config.settings()).items():
            _set_parameter(parameters, KNOBS[name].context_parameter, value)
        if config.batch_threads is None:
            parameters.n_threads_batch = parameters.n_threads
        parameters.swa_full = parameters.kv_unified = False
        self._handle = _api.llama_init_from_model(weights.handle, parameters)
        if not self._handle:
            raise LlamaError("could not create the context")
        self.users = users
        self.batch_size: int = _api.llama_n_batch(self._handle)
        self._batch = _api.llama_batch_ext_init(self._handle)
        self._sampler = _api.llama_sampler_chain_init(_api.llama_sampler_chain_default_params())
        for sampler in (
            _api.llama_sampler_init_top_k(40),
            _api.llama_sampler_init_top_p(0.95, 0),
            _api.llama_sampler_init_min_p(0.05, 0),
            _api.llama_sampler_init_temp(0.8),
            _api.llama_sampler_init_dist(0),
        ):  # llama-server's defaults
            _api.llama_sampler_chain_add(self._sampler, sampler)

    def process(self, entries: Sequence[tuple[int, int, int, bool]]) -> float:
        """Each entry is a user, a token, its position, and whether its logits are wanted. Returns the seconds."""
        _api.llama_batch_ext_clear(self._batch)
        for user, token, position, wanted in entries:
            index = _api.llama_batch_ext_add_token(self._batch, user, token)
            _api.llama_batch_ext_set_pos(self._batch, index, ctypes.byref(_api.llama_pos(position)))
            if wanted:
                _api.llama_batch_ext_set_output_logits(self._batch, index, True)
        began = time.perf_counter()
        if code := _api.llama_process(self._handle, _api.LLAMA_PROCESS_TYPE_DECODE, self._batch):
            raise LlamaError(f"could not process a batch (code {code})")
        _api.llama_synchronize(self._handle)
        return time.perf_counter() - began

    def sample(self, index: int) -> int:
        return int(_api.llama_sampler_sample(self._sampler, self._handle, index))

    def clear(self) -> None:
        _api.llama_memory_clear(_api.llama_get_memory(self._handle), False)

    def free(self) -> None:
        _api.llama_sampler_free(self._sampler)
        _api.llama_batch_ext_free(self._batch)
        _api.llama_free(self._handle)


def _set_parameter(parameters: Any, parameter: Parameter | None, value: Value) -> None:
    """Put a knob's value into the field of a llama.cpp structure that its declaration names, if it names one."""
    if parameter and parameter.name not in _ARRAYS:
        getattr(parameters, parameter.name)  # ctypes would accept a misspelt name and ignore it
        setattr(parameters, parameter.name, parameter.code_for(value))
