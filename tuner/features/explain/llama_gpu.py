"""Why a start of llama.cpp has no weights on a GPU."""

from tuner.features.explain.findings import Finding
from tuner.features.explain.llama_start import Start
from tuner.records.trials import HOST

_NO_DEVICE = (
    "failed to initialize (?:CUDA|ROCm|HIP|MUSA)",
    "ggml_vulkan: No devices found",
    "found 0 \\w{1,8} devices",
)
_GPU_BUILD = ("loaded (CUDA|ROCm|HIP|Vulkan|SYCL|MUSA|Metal|MTL|OpenCL) backend", r"\| (CUDA|ROCm|Metal|MUSA) :")
_NO_BACK_END = (
    "this is a CPU build, or its GPU library did not load: a CUDA build needs the cudart files beside it. "
    "`gguf-tuner fetch` gets a build that suits the machine."
)


def gpu_unused(start: Start) -> Finding | None:
    log, layers = start.log, start.number("ngl")
    if start.gpu_weights_mib:
        return None
    backend = log.word(*_GPU_BUILD)
    figures = {"weights_on_cpu_mib": start.host_weights_mib or None}
    sees_gpu = log.has(r"found [1-9]\d? \w{1,8} devices", r"Found [1-9]\d? Vulkan")
    if sees_gpu or start.free_mib or start.buffers.keys() - {HOST}:
        if layers != 0 and not start.is_all_on_host:
            return None
        cause = "It sees a GPU, but put no layer on it. Remove -ngl 0 or --device none; an old build needs -ngl 99, "
        cause += "and llama-cpp-python needs n_gpu_layers=-1."
    elif log.has(*_NO_DEVICE) or (backend and (start.host_weights_mib or log.has("device_info:"))):
        reason = log.word(r"failed to initialize (?:CUDA|ROCm|HIP|MUSA): ([\w -]{1,90}?)(?:\n|$)")
        cause = f"It was built for {backend or 'a GPU'}, but found no usable GPU{f' ({reason})' if reason else ''}. "
        cause += "Check that the driver is loaded and new enough, that CUDA_VISIBLE_DEVICES or its like hides "
        cause += "nothing, and that a container is given the GPU (--gpus all)."
    elif log.has("no usable GPU found", "not compiled with GPU") or (layers and start.is_all_on_host):
        cause = f"GPU layers were asked for, but no GPU back end is loaded. Either {_NO_BACK_END}"
    elif start.is_all_on_host and log.has("offloaded [1-9]"):
        text = "The log says that layers were offloaded, but every buffer is in RAM. If this machine has a GPU, "
        return Finding("no-gpu", "It runs on the CPU", text + _NO_BACK_END, measured=figures)
    else:
        return None
    return Finding("gpu-unused", "The model runs on the CPU, not the GPU", cause, "problem", figures)
