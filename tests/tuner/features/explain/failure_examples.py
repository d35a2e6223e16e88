"""A log for each known failure, in the words of various builds and back ends, with what the answer must say."""

from typing import NamedTuple

from tests.tuner.features.explain.texts import timings


class Example(NamedTuple):
    id: str
    log: str
    quoted: str  # a part of the line that shows it
    says: tuple[str, ...] = ()


def ollama(*messages):
    return "".join(f"time=2026-02-03T10:00:00.000Z level=INFO source=server.go:1 msg={line}\n" for line in messages)


def gpu(device, name, free_mib):
    return f"llama_model_load_from_file_impl: using device {device} ({name}) (0000:01:00.0) - {free_mib} MiB free\n"


def buffers(device, weights, cache=0, compute=0):
    return (
        f"load_tensors: {device} model buffer size = {weights:.2f} MiB\n"
        f"llama_kv_cache: {device} KV buffer size = {cache:.2f} MiB\n"
        f"llama_context: {device} compute buffer size = {compute:.2f} MiB\n"
    )


def refused(device, mib, purpose=None):
    return (
        f"ggml_backend_cuda_buffer_type_alloc_buffer: allocating {mib}.00 MiB on device 1: cudaMalloc failed: out of "
        f"memory\nalloc_tensor_range: failed to allocate {device} buffer of size {mib << 20}\n"
        + (purpose or f"llama_model_load: error loading model: unable to allocate {device} buffer\n")
    )


def slot(task, message):
    return f"slot update_slots: id  0 | task {task} | {message}\n"


LOADED = "main: model loaded\n"
LM_STUDIO = "2026-02-03 10:00:00 [DEBUG]\n [LM Studio] GPU Configuration:\n"
PYTHON = "Using gguf chat template: x\n"
OLLAMA_GPU = ollama('"inference compute" id=GPU-1 library=CUDA name=CUDA0 total="8.0 GiB" available="7.5 GiB"')
OLLAMA_CPU = ollama('"inference compute" id=cpu library=cpu total="32.0 GiB" available="30.0 GiB"')
OLLAMA_STARTED = ollama('"llama runner started in 2.00 seconds"')
TWO_CARDS = gpu("CUDA0", "RTX 3090", 24000) + gpu("CUDA1", "RTX 3090", 24000)
FOR_CACHE = "llama_init_from_model: failed to initialize the context: failed to allocate buffer for kv cache\n"
ON_CPU = buffers("CPU", 4000, 500, 300)
PS_HEADER = "NAME         ID              SIZE     PROCESSOR          CONTEXT    UNTIL\n"


def ollama_load(gpu_layers, gpu_gib, cpu_gib, requested=-1, parallel=1):
    """As Ollama logs a load from 0.12 on."""
    return ollama(
        '"system memory" total="32.0 GiB" free="20.0 GiB"',
        '"gpu memory" id=GPU-1 library=CUDA available="7.1 GiB" free="7.5 GiB"',
        f'"loading model" "model layers"=41 requested={requested}',
        f'load request="{{Operation:commit Parallel:{parallel} KvSize:32768 GPULayers:{gpu_layers}[ID:GPU-1]}}"',
        f'"offloaded {gpu_layers}/41 layers to GPU"',
        f'"model weights" device=CUDA0 size="{gpu_gib} GiB"',
        f'"model weights" device=CPU size="{cpu_gib} GiB"',
        '"kv cache" device=CUDA0 size="2.0 GiB"',
        f'"total memory" size="{gpu_gib + cpu_gib + 2} GiB"',
    ) + OLLAMA_STARTED  # fmt: skip


EXAMPLES = [
    # Arguments
    Example(
        "argument-refused",
        "error while handling argument \"--flash-attn\": error: unknown value for --flash-attn: '--jinja'",
        "unknown value",
        ("--jinja was taken", "-fa on"),
    ),
    Example("argument-refused", 'error while handling argument "-fa": expected value for argument', "-fa", ("-fa on",)),
    Example("argument-refused", "error: invalid argument: on", "argument: on", ("-fa alone",)),
    Example(
        "argument-refused",
        'error while handling argument "--draft-max": the argument has been removed. use --spec-draft-n-max',
        "removed",
        ("use --spec-draft-n-max.",),
    ),
    Example("argument-refused", "error: invalid argument: --no-mmap", "--no-mmap", ("--load-mode",)),
    Example("argument-refused", "error: invalid argument: --ctx-size=8192", "=8192", ("Put a space",)),
    Example("argument-refused", 'error while handling argument "-dev": invalid device: CUDA1', "CUDA1", ("--list-",)),
    Example("argument-refused", 'error while handling argument "-c": stoi', "stoi", ("of -c", "plain number")),
    Example("argument-refused", "error: unknown argument: --n-cpu-moe", "moe", ("refused --n-cpu-moe", "Update")),
    Example("argument-refused", "error: invalid argument: --ctx-size 8192", "8192", ("as one word",)),
    Example("argument-refused", "error: invalid argument: Files\\a.gguf", "Files", ("path with spaces",)),
    # The program does not start
    Example(
        "library-missing",
        "./llama-server: error while loading shared libraries: libcudart.so.12: cannot open shared object file",
        "libcudart",
        ("cannot find libcudart.so.12",),
    ),
    Example("library-missing", "Error: llama runner process has terminated: exit status 0xc0000135", "135", ("C++",)),
    Example("library-missing", "Error: error starting llama-server: llama-server binary not found", "not found"),
    Example("cpu-unsupported", "$ ./llama-server\nIllegal instruction (core dumped)", "Illegal", ("older CPUs",)),
    Example("cpu-unsupported", "(Exit code: 132). Please check settings and try loading the model again.", "132"),
    Example(
        "port-in-use",
        "srv start: couldn't bind HTTP server socket, hostname: 127.0.0.1, port: 8080\nmain: llama-server stops",
        "bind",
        ("port is 8080",),
    ),
    # The build and the GPU
    Example(
        "gpu-arch-unsupported",
        "ggml_cuda_init: found 2 CUDA devices:\n  Device 0: RTX 4090, compute capability 8.9, VMM: yes\n"
        "  Device 1: RTX 5070, compute capability 12.0, VMM: yes\nsystem_info: | CUDA : ARCHS = 860,890 |\n"
        "CUDA error: no kernel image is available for execution on the device",
        "no kernel image",
        ("RTX 5070 has compute capability 12.0", "CMAKE_CUDA_ARCHITECTURES=120", "CUDA 12.8"),
    ),
    Example(
        "gpu-arch-unsupported",
        "ggml_cuda_init: found 1 ROCm devices:\n  Device 0: AMD Radeon RX 6700 XT, gfx1031 (0x1031), VMM: no\n"
        "ROCm error: invalid device function\n  current device: 0, in function ggml_cuda_compute_forward",
        "invalid device function",
        ("-DGPU_TARGETS=gfx1031", "HSA_OVERRIDE_GFX_VERSION=10.3.0"),
    ),
    Example(
        "gpu-arch-unsupported",
        PYTHON + "mmq.cuh:2: ERROR: CUDA kernel mul_mat_q has no device code compatible with CUDA arch 520. "
        "ggml-cuda.cu was compiled for: 750,860",
        "no device code",
        ("capability 5.2", "CMAKE_ARGS", "7.5, 8.6"),
    ),
    Example(
        "gpu-driver-old",
        "ggml-cuda.cu:1: CUDA error: the provided PTX was compiled with an unsupported toolchain.",
        "PTX",
        ("Update the NVIDIA driver",),
    ),
    Example(
        "integrated-gpu",
        "ggml_vulkan: 0 = Intel(R) UHD Graphics 770 (Intel Corporation) | uma: 1 | fp16: 1\n"
        "ggml_vulkan: 1 = NVIDIA GeForce RTX 3060 (NVIDIA) | uma: 0 | fp16: 1\n"
        + gpu("Vulkan1", "NVIDIA GeForce RTX 3060", 11000)
        + buffers("Vulkan0", 3000)
        + buffers("Vulkan1", 1000),
        "Vulkan0 model buffer",
        ("75%", "--device Vulkan1", "GGML_VK_VISIBLE_DEVICES=1", "alone"),
    ),
    Example(
        "integrated-gpu",
        "ggml_cuda_init: found 2 ROCm devices:\n  Device 0: AMD Radeon RX 7900 XT, gfx1100 (0x1100), VMM: no\n"
        "  Device 1: AMD Radeon 780M, gfx1103 (0x1103), VMM: no\nROCm error: invalid device function",
        "gfx1103",
        ("HIP_VISIBLE_DEVICES=0",),
    ),
    # No GPU, or too little of it
    Example("gpu-unused", ollama('"amdgpu is not supported" gpu=0 gpu_type=gfx1032') + OLLAMA_CPU, "gfx", ("=10.3.0",)),
    Example("gpu-unused", ollama('"NVIDIA driver too old" driver=535') + OLLAMA_CPU, "too old", ("driver",)),
    Example(
        "gpu-unused",
        OLLAMA_GPU + ollama("offload library=cuda layers.model=33 layers.offload=33") + ON_CPU,
        "CPU model buffer",
        ("Reinstall Ollama",),
    ),
    Example(
        "gpu-unused",
        "llm = LlamaCpp(model_path=path, n_gpu_layers=40)\nAVX = 1 | AVX2 = 1 | BLAS = 0 | SSE3 = 1 |",
        "BLAS = 0",
        ("CMAKE_ARGS", "CPU-only"),
    ),
    Example("gpu-unused", PYTHON + gpu("CUDA0", "T4", 15000) + ON_CPU, "CPU model", ("n_gpu_layers=-1",)),
    Example("gpu-unused", "ggml_vulkan: No devices found.\n" + ON_CPU, "No devices", ("driver",)),
    Example(
        "partial-offload",
        OLLAMA_GPU + ollama_load(22, 4.5, 4.0, parallel=2),
        "offloaded 22/41",
        ("22 of 41", "10.5 GiB, and 7.1 GiB", "32,768 tokens takes 2.0 GiB", "num_ctx", "PARALLEL=1", "alone"),
    ),
    Example("partial-offload", OLLAMA_GPU + ollama_load(10, 1.0, 3.0, requested=10), "10/41", ("Remove num_gpu",)),
    Example(
        "partial-offload",
        ollama(
            "offload library=rocm layers.requested=-1 layers.model=81 layers.offload=60 "
            'memory.available="[23.5 GiB 11.5 GiB]" memory.required.full="46.0 GiB"'
        ),
        "layers.offload=60",
        ("60 of 81", "35.0 GiB"),
    ),
    Example(
        "partial-offload",
        PS_HEADER + "wren:27b     a418f5838eaf    22 GB    31%/69% CPU/GPU    32768      4 minutes from now",
        "31%/69%",
        ("31% of the model", "32,768", "num_ctx"),
    ),
    Example(
        "partial-offload",
        "[LM Studio] GPU offload layers for model 'a' was adjusted from 'max' to '19' to respect the strict VRAM cap.",
        "adjusted",
        ("only 19 layers", "Context Length"),
    ),
    # Memory
    Example(
        "cache-needs-flash-attention",
        "llama_context: Flash Attention was auto, set to disabled\nllama_init_from_model: failed to initialize the "
        "context: quantized V cache was requested, but this requires Flash Attention",
        "quantized V cache",
        ("does not support it", "Drop -ctv"),
    ),
    Example(
        "cache-needs-flash-attention",
        PYTHON + "llama_init_from_model: quantized V cache requires flash_attn to be enabled",
        "requires flash_attn",
        ("flash_attn=True",),
    ),
    Example(
        "cache-needs-flash-attention",
        ollama('"quantized kv cache requested but flash attention disabled" type=q8_0'),
        "q8_0",
        ("OLLAMA_FLASH_ATTENTION=1",),
    ),
    Example(
        "buffer-too-large",
        "ggml_vulkan: Device memory allocation of size 5368709120 failed.\n"
        "ggml_vulkan: Requested buffer size exceeds device buffer size limit: ErrorOutOfDeviceMemory\n"
        "alloc_tensor_range: failed to allocate Vulkan0 buffer of size 5368709120\n" + FOR_CACHE,
        "exceeds device buffer size limit",
        ("single allocation", "the cache was 5.0 GiB", "Lower -c"),
    ),
    Example(
        "metal-working-set",
        "ggml_metal_device_init: recommendedMaxWorkingSetSize  = 22906.50 MB\n"
        + buffers("MTL0", 18000, 5000, 500)
        + "ggml_metal_synchronize: error: command buffer 1 failed with status 5\n"
        "error: Insufficient Memory (00000008:kIOGPUCommandBufferCallbackErrorOutOfMemory)",
        "Insufficient Memory",
        ("22.9 GiB", "21.3 GiB", "iogpu.wired_limit_mb"),
    ),
    Example(
        "killed-for-ram",
        LOADED + "srv update: - cache state: 5 prompts, 8000.100 MiB (limits: 8192.000 MiB)\n"
        "Out of memory: Killed process 77 (llama-server) total-vm:90000000kB, anon-rss:31457280kB",
        "Killed process",
        ("30.0 GiB", "7.8 GiB", "--cache-ram", "--ctx-checkpoints"),
    ),
    Example(
        "killed-for-ram", LOADED + "[WARN] <coder> ExitError >> signal: killed", "killed", ("dmesg", "--cache-ram")
    ),
    Example("killed-for-ram", "load_tensors: loading model tensors\n......Killed", "Killed", ("--no-mmap",)),
    Example("killed-for-ram", "srv log_server_r: done\nllama-1 exited with code 137\n" + slot(1, "x"), "137"),
    Example(
        "out-of-memory",
        "Error: model requires more system memory (41.2 GiB) than is available (30.5 GiB)",
        "41.2",
        ("41.2 GiB", "30.5 GiB", "num_ctx"),
    ),
    Example("out-of-memory", "Model loading was stopped due to insufficient system resources.", "resources"),
    Example("out-of-memory", TWO_CARDS + refused("CUDA0", 30000), "cudaMalloc", ("smaller quantisation",)),
    Example(
        "out-of-memory",
        TWO_CARDS + buffers("CUDA0", 20000) + buffers("CUDA1", 21000) + refused("CUDA1", 4000, FOR_CACHE),
        "cudaMalloc",
        ("for the cache", "1000 MiB short"),
    ),
    Example("out-of-memory", LM_STUDIO + refused("CUDA0", 900, FOR_CACHE), "cudaMalloc", ("Context Length", "Offload")),
    Example("out-of-memory", OLLAMA_STARTED + "CUDA error: out of memory", "CUDA", ("during a request", "num_batch")),
    Example(
        "gpus-uneven",
        TWO_CARDS + buffers("CUDA0", 4000) + buffers("CUDA1", 23000) + refused("CUDA1", 2000, FOR_CACHE),
        "cudaMalloc",
        ("CUDA1 ran out of memory while CUDA0 had room", "19.5 GiB to spare", "-ts"),
    ),
    Example(
        "gpus-uneven",
        "llama-server -m a.gguf -ngl 99 -ncmoe 20\n"
        + TWO_CARDS
        + buffers("CPU", 30000)
        + buffers("CUDA0", 3000)
        + buffers("CUDA1", 22000),
        "CUDA0 model buffer",
        ("mostly empty", "empties the first"),
    ),
    Example("gpus-uneven", "llama-server -m a.gguf -cmoe\n" + refused("ROCm1", 20000), "cudaMalloc", ("ROCm0 had",)),
    Example("out-of-memory", refused("CUDA1", 20000), "cudaMalloc", ("tensor split",)),
    Example(
        "vram-spill",
        gpu("Vulkan0", "AMD Radeon RX 7600", 7400) + "llama_context: n_ctx = 16384\n" + buffers("Vulkan0", 6000, 4096),
        "7400 MiB free",
        ("9.9 GiB", "2.6 GiB spills", "-c to about 4096"),
    ),
    Example(
        "vram-spill",
        LM_STUDIO + gpu("CUDA0", "RTX 4060", 7000) + buffers("CUDA0", 9000, 500),
        "7000 MiB free",
        ("a lower GPU Offload",),
    ),
    Example(
        "vram-spill",
        "common_params_fit_impl: projected to use 14000 MiB of device memory vs. 11000 MiB of free device memory\n"
        "common_fit_params: failed to fit params to free device memory: n_gpu_layers already set by user\n" + LOADED,
        "projected to use",
        ("2.9 GiB spills",),
    ),
    Example("vram-spill", OLLAMA_GPU + ollama_load(41, 8.5, 0.4, requested=99), "available=", ("Without num_gpu",)),
    Example(
        "fit-gave-up",
        "common_fit_params: failed to fit params to free device memory: n_gpu_layers already set by user",
        "failed to fit",
        ("because -ngl was set",),
    ),
    # vLLM, MAX Serve and Triton
    Example(
        "cache-too-small",
        "ValueError: The model's max seq len (32768) is larger than the maximum number of tokens that can be stored in "
        "KV cache (7000). Try increasing `gpu_memory_utilization`.",
        "32768",
        ("--max-model-len to 7000 or less",),
    ),
    Example(
        "cache-too-small",
        "ValueError: To serve at least one request with the model's max seq len (40960), (5.62 GiB KV cache is needed, "
        "which is larger than the available KV cache memory (2.00 GiB). Based on the available memory, the estimated "
        "maximum model length is 14560.",
        "40960",
        ("5.6 GiB", "14560 or less"),
    ),
    Example("cache-too-small", "(EngineCore pid=1) ValueError: No available memory for the cache blocks.", "blocks"),
    Example(
        "out-of-memory",
        "ValueError: Free memory on device cuda:0 (9.5/23.5 GiB) on startup is less than desired GPU memory "
        "utilization (0.9, 21.15 GiB).",
        "Free memory",
        ("21.1 GiB", "9.5 GiB"),
    ),
    Example(
        "out-of-memory",
        "(EngineCore pid=1) torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB.",
        "CUDA out",
        ("2.0 GiB", "--max-num-seqs"),
    ),
    Example(
        "out-of-memory",
        "max.pipelines: RuntimeError: Model size exceeds available memory (15.00 GiB > 7.50 GiB).",
        "exceeds",
        ("15.0 GiB", "--max-length"),
    ),
    Example(
        "load-failed", "| Model | Version | Status |\n| ner | 1 | UNAVAILABLE: no model.py |", "model.py", ("ner",)
    ),
    # The model's file
    Example("load-failed", "llama_model_load: unknown model architecture: 'wren4'", "wren4", ("Update llama.cpp",)),
    Example("load-failed", ollama("\"error loading model: missing tensor 'blk.0.a'\""), "missing", ("Update Ollama",)),
    Example("load-failed", "gguf_init_from_file: invalid magic\nllama_load: failed to load model from a.bin", "a.bin"),
    Example("load-failed", "llama-server -hf a/b\nwhat(): error from HF API, response code: 500", "HF API", ("500",)),
    Example("load-failed", "llama_model_load: tensor 'a' data is not within the file bounds", "bounds", ("again",)),
    Example("load-failed", "llama_model_load: error loading model: illegal split file idx: 2", "split", ("00001",)),
    Example("load-failed", "gguf_init_from_file: failed to open GGUF file 'a'\nllama_model_load: error", "to open"),
    Example("load-failed", "srv load_model: mismatch between text model (n_embd = 1) and mmproj", "mismatch"),
    Example("load-failed", "llama_model_load: error loading model: something new", "something new"),
    Example("load-failed", "from llama_cpp import Llama\nValueError: Failed to load model from file: a.gguf", "a.gguf"),
    Example("load-timed-out", ollama('x error="timed out waiting for llama runner to start - 0.00"'), "timed out"),
    # Requests
    Example(
        "input-too-large",
        "llama_context: n_ubatch = 512\n"
        + slot(1, "new prompt, n_ctx_slot = 8192, n_keep = 0, n_prompt_tokens = 300")
        + slot(2, "new prompt, n_ctx_slot = 8192, n_keep = 0, n_prompt_tokens = 2100")
        + "srv send_error: task id = 2, error: input is too large to process. increase the physical batch size",
        "too large",
        ("2,100", "micro-batch is 512", "-ub and -b to at least 2100"),
    ),
    Example(
        "prompt-too-long",
        ollama(*(f'"truncating input prompt" limit=2048 prompt={tokens} keep=5' for tokens in (3000, 9000, 4000))),
        "prompt=9000",
        ("3 times", "9,000", "2,048", "num_ctx"),
    ),
    Example(
        "prompt-too-long",
        "[ERROR] Cannot truncate prompt with n_keep (15000) >= n_ctx (8192)",
        "n_keep",
        ("15,000", "8,192", "Context Length"),
    ),
    Example("prompt-too-long", "ValueError: Requested tokens (900) exceed context window of 512", "900", ("n_ctx",)),
    Example(
        "prompt-too-long",
        "ValueError: This model's maximum context length is 4096 tokens. However, your request has 5000 input tokens.",
        "maximum context",
        ("5,000", "--max-model-len"),
    ),
    Example(
        "prompt-too-long",
        LM_STUDIO + "srv send_error: error: request (5000 tokens) exceeds the available context size (4096 tokens)",
        "exceeds",
        ("5,000", "Raise Context Length"),
    ),
    Example(
        "cache-full",
        "srv load_model: initializing slots, n_slots = 2\n"
        + slot(-1, "new slot, n_ctx = 8192")
        + slot(1, "new prompt, n_ctx_slot = 8192, n_keep = 0, task.n_tokens = 7000")
        + slot(1, "stop processing: n_tokens = 7100")
        + slot(2, "new prompt, n_ctx_slot = 8192, n_keep = 0, task.n_tokens = 5000")
        + slot(3, "new prompt, n_ctx_slot = 8192, n_keep = 0, task.n_tokens = 4000")
        + "srv decode: Context size has been exceeded. off = 0, n_batch = 1, ret = 1",
        "exceeded",
        ("share one cache", "8,192", "2 requests", "9,000", "Raise -c", "-np"),
    ),
    Example("context-divided", "llama_context: n_ctx = 8192\nllama_context: n_ctx_seq = 4096", "n_ctx_seq", ("-np 1",)),
    Example("prompt-reprocessed", slot(1, "forcing full prompt re-processing") * 2, "forcing", ("--swa-full",)),
    Example(
        "draft-not-paying",
        timings(10, 100, 200, 9000) + "draft acceptance rate = 0.20000 (  100 accepted /   500 generated)",
        "0.20000",
        ("20%", "100 of 500", "--draft-max"),
    ),
    Example(
        "draft-not-paying",
        "INFO 01-01 10:00:00 [metrics.py:1] SpecDecoding metrics: Accepted: 90 tokens, Drafted: 900 tokens",
        "Drafted",
        ("10%", "num_speculative_tokens"),
    ),
    Example("draft-unused", "srv load_model: the target and draft vocabs are not compatible", "vocabs"),
    Example("request-refused", LOADED + slot(1, "got exception: tools param requires --jinja flag"), "tools"),
    Example("request-refused", LOADED + slot(1, "got exception: image input is not supported"), "image", ("--mmproj",)),
    # Crashes
    Example("gpu-lost", "ggml_vulkan: 1\n  what():  vk::Queue::submit: ErrorDeviceLost", "Lost", ("Lower -ub",)),
    Example("crashed", "ops.cpp:12: GGML_ASSERT(a == b) failed\nAborted (core dumped)", "GGML_ASSERT"),
    Example("crashed", 'Error: do load request: Post "http://127.0.0.1:1/load": EOF', "EOF", ("server log",)),
    Example("crashed", "(Exit code: 18446744072635812000). Try a different model and/or config.", "Exit", ("runtime",)),
    Example(
        "crashed", 'File "/lib/vllm/engine/a.py", line 9\nRuntimeError: it needs Triton.', "Triton", ("vLLM gave",)
    ),
]

# Each of these has something of a failure's look, and none is one.
HEALTHY = {
    "ollama on the GPU, twice": OLLAMA_GPU + ollama_load(41, 4.5, 0.4) * 2,
    "ollama on the CPU": OLLAMA_CPU + ollama("offload library=cpu layers.model=33 layers.offload=0") + ON_CPU,
    "ollama with four slots": ollama("x") + "llama_context: n_ctx = 8192\nllama_context: n_ctx_per_seq = 2048",
    "ollama beside an unsupported iGPU": ollama('"amdgpu is not supported" gpu_type=gfx1036') + OLLAMA_GPU,
    "ollama unloads a model": OLLAMA_STARTED + ollama('"llama runner terminated" error="signal: killed"'),
    "ollama backs off": OLLAMA_GPU + refused("CUDA0", 900) + ollama_load(41, 4.5, 0.4),
    "ollama ps on the GPU": PS_HEADER + "wren:8b      a418f5838eaf    6.5 GB   100% GPU    4096     Forever",
    "ollama ps on the CPU": PS_HEADER + "wren:8b      a418f5838eaf    6.5 GB   100% CPU    4096     Forever",
    "lm studio loads twice": (LM_STUDIO + gpu("CUDA0", "T4", 7000) + buffers("CUDA0", 5000) + "GgmlThreadpools: 4\n")
    * 2,
    "python without a GPU": PYTHON + ON_CPU,
    "a restart": ("build: 1\n" + gpu("CUDA0", "T4", 7000) + buffers("CUDA0", 5000) + "Main process exited\n") * 2,
    "just full": gpu("CUDA0", "RTX 4070", 11053) + buffers("CUDA0", 9000, 1800, 300),
    "an iGPU alone": "ggml_vulkan: 0 = Radeon 780M (radv) | uma: 1\n" + buffers("Vulkan0", 5000),
    "an iGPU left out": gpu("ROCm0", "RX 7600", 8000) + "  Device 1: Radeon, gfx1036 (0x1036)\n" + buffers("ROCm0", 50),
    "a card named like an iGPU": "Device 0: AMD Radeon Graphics, gfx906:xnack-\nDevice 1: RX 7600, gfx1102\n"
    + gpu("ROCm0", "AMD Radeon Graphics", 32000)
    + buffers("ROCm0", 5000),
    "pinned memory": "ggml_vulkan: Failed to allocate pinned memory (Requested buffer size exceeds device limit)",
    "good drafts": "draft acceptance = 0.70000 (  700 accepted /  1000 generated)",
    "few drafts": timings(9, 90, 2000, 40000) + "draft acceptance = 0.10000 (   10 accepted /   100 generated)",
    "idle slots purged": slot(1, "purging slot 2") + slot(1, "failed to find free space in the KV cache, retrying"),
    "stopped by hand": slot(1, "x") + "srv operator(): cleaning up before exit...\nllama-1 exited with code 137",
    "a prompt about a crash": slot(1, 'request: {"content":"What is a Segmentation fault? input is too large"}'),
    "triton": "I0101 10:00:00.0 1 model_lifecycle.cc:839] \"successfully loaded 'ner'\"",
}
