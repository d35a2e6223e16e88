import pytest
from hypothesis import given
from hypothesis import strategies as st

from tuner.core.options import Served
from tuner.llamacpp.log import parse
from tuner.records.trials import Buffers

LOAD = """\
0.00.206.009 I llama_prepare_model_devices: using device CUDA0 (Some GPU (Ti)) (0000:0A:00.0) - 11528 MiB free
0.01.118.975 I load_tensors:   CPU_Mapped model buffer size =   272.00 MiB
0.01.118.977 I load_tensors:   CPU_Mapped model buffer size =   498.00 MiB
0.01.119.015 I load_tensors:        CUDA0 model buffer size =  4788.50 MiB
0.01.662.544 I llama_kv_cache:      CUDA0 KV buffer size =   640.00 MiB
0.01.666.027 I llama_memory_recurrent:      CUDA0 RS buffer size =    62.00 MiB
0.01.751.318 I sched_reserve:      CUDA0 compute buffer size =  1000.00 MiB
0.01.751.318 I sched_reserve:      CUDA0 compute buffer size =  1124.00 MiB
0.01.753.812 I sched_reserve:  CUDA_Host compute buffer size =   384.00 MiB
"""
FIT = """\
print_info: n_ctx_train           = 32768
llama_context: n_seq_max     = 4
llama_context: n_ctx         = 32768
llama_context: kv_unified    = true
load_tensors:        CUDA0 model buffer size =     0.00 MiB
sched_reserve:       CUDA1 compute buffer size =   900.00 MiB
common_memory_breakdown_print: |   - CUDA0 (Some GPU) | 12288 = 11528 + (9184 =  4788 +    4096 +     300) +  -8424 |
common_memory_breakdown_print: |   - Host             |                   842 =   770 +       0 +      72           |
common_params_fit_impl: context size reduced from 32768 to 8192 -> need 3072 MiB less memory in total
common_fit_params: fitting params to free memory took 0.41 seconds
"""
DRAFT = "print_info: n_ctx_train = 2048\nllama_context: n_ctx = 512\nllama_context: kv_unified = false\n"


def test_buffers_add_up_by_device():
    report = parse(LOAD).load_report
    assert report.buffers == {"CUDA0": Buffers(4788.5, 702, 1124), "Host": Buffers(770, 0, 384)}
    assert report.pci == {"CUDA0": "0000:0a:00.0"}
    assert (parse(LOAD).devices_in_use, parse(LOAD).free_mib) == (["CUDA0"], {"CUDA0": 11528})


def test_dry_runs_and_a_projector_do_not_count_as_the_models_buffers():
    projector = "alloc_compute_meta:      CUDA0 compute buffer size =    12.00 MiB\n"
    assert parse(FIT + LOAD + projector).load_report == parse(LOAD).load_report


def test_a_remote_buffer_belongs_to_the_device_of_its_server():
    text = """\
using device RPC0 (first:50052) (unknown id) - 8000 MiB free
using device RPC1 (second:50052) (unknown id) - 8000 MiB free
using device RPC2 (second:50052) (unknown id) - 8000 MiB free
load_tensors: RPC0[first:50052] model buffer size =  100.00 MiB
load_tensors: RPC1[second:50052] model buffer size =  300.00 MiB
"""
    assert parse(text).load_report.buffers == {"RPC0": Buffers(100), "RPC2": Buffers(300)}


def test_a_growing_log_gives_the_breakdown_and_the_context_only_once_they_are_complete():
    lines = (FIT + DRAFT).splitlines()
    logs = [parse("\n".join(lines[:count])) for count in range(len(lines) + 1)]
    breakdown = {"CUDA0": Buffers(4788, 4096, 300), "Host": Buffers(770, 0, 72)}
    assert [log.fit_breakdown() for log in logs] == [{}] * 8 + [breakdown] * 6
    assert [log.has_settled_context for log in logs] == [False] * 10 + [True] * 4
    assert {log.served_context for log in logs[10:]} == {Served(tokens=8192, slots=4, unified=True, longest=32768)}


def test_without_dry_runs_the_slots_settle_the_context():
    text = "fitting params to free memory took 0 s\nprint_info: n_ctx_train = 2048\nllama_context: n_ctx   = 8192\n"
    assert not parse(text).has_settled_context
    log = parse(text + "srv load_model: initializing, n_slots = 2, n_ctx_slot = 4096, kv_unified = 'false'\n" + DRAFT)
    assert log.served_context == Served(tokens=8192, slots=2, unified=False, longest=4096)


def test_failing_to_pin_or_lock_memory_is_not_running_out_of_it():
    assert not parse("ggml_cuda_host_malloc: failed to allocate 9 MiB of pinned memory: out of memory").out_of_memory
    assert not parse("warning: failed to mlock 4096-byte buffer: Cannot allocate memory").out_of_memory
    line = "vk::Device::allocateMemory: ErrorOutOfDeviceMemory"
    assert parse(f"0.01.118.975 E {line}").out_of_memory.line == line


@pytest.mark.parametrize(
    ("line", "device"),
    [
        ("CUDA error: the resource allocation failed", None),
        ("ggml_backend_sycl_buffer_type_alloc_buffer: can't allocate 4294967296 Bytes of memory on device", None),
        ("ggml_sycl_host_pool: can't allocate 1048576 Bytes of memory on host", "Host"),
        ("level_zero backend failed with error: 39 (UR_RESULT_ERROR_OUT_OF_DEVICE_MEMORY)", None),
        ("Native API failed. Native API returns: -4 (CL_MEM_OBJECT_ALLOCATION_FAILURE)", None),
        ("alloc_tensor_range: failed to allocate MTL0_Private buffer of size 1048576", "MTL0"),
    ],
)
def test_each_back_ends_words_for_running_out_of_memory(line, device):
    found = parse(LOAD + line).out_of_memory
    assert (found.line, found.device) == (line, device)


def test_sycl_goes_on_without_reordering():
    assert not parse("reorder_qw: failed to allocate 99 bytes for reorder temp buffer, skipping reorder").out_of_memory


NATIVE_FRAMES = "/opt/llama/libggml-base.so.0(ggml_abort+0x15b)[0x7f3a1c2b4d5b]\n" * 20
GDB_FRAMES = "warning: 30\t../sysdeps/unix/sysv/linux/wait4.c: No such file or directory\n" + (
    "#3  0x00007f3a1c2b4d5b in ggml_cuda_error (stmt=0x0) at /src/ggml-cuda.cu:97\n97\t    GGML_ABORT(error);\n" * 10
)


@pytest.mark.parametrize("frames", [NATIVE_FRAMES, GDB_FRAMES], ids=["native", "gdb"])
@pytest.mark.parametrize(
    ("cause", "rest"),
    [
        ("/src/ggml/src/ggml.c:3421: GGML_ASSERT(ggml_can_mul_mat(a, b)) failed", ""),
        ("C:\\src\\llama-kv-cache.cpp:512: not implemented", ""),
        (
            "CUDA error: an illegal memory access was encountered",
            "  current device: 0\n/src/ggml-cuda.cu:97: CUDA error\n",
        ),
        ("what():  vk::Queue::submit: ErrorDeviceLost", ""),
    ],
)
def test_a_backtrace_does_not_hide_the_cause(cause, rest, frames):
    assert parse(f"{LOAD}{cause}\n{rest}{frames}").error_line == cause


def test_metals_buffers_are_one_device_and_amx_is_ram():
    text = """\
load_tensors:  MTL0_Mapped model buffer size =  4000.00 MiB
load_tensors:          AMX model buffer size =   300.00 MiB
load_tensors:   CPU_Mapped model buffer size =   200.00 MiB
llama_kv_cache:       MTL0 KV buffer size =   512.00 MiB
sched_reserve: MTL0_Private compute buffer size =   100.00 MiB
"""
    assert parse(text).load_report.buffers == {"MTL0": Buffers(4000, 512, 100), "Host": Buffers(500)}


@pytest.mark.slow
@given(st.lists(st.sampled_from((FIT + LOAD).split(" ")) | st.text(max_size=5)).map(" ".join))
def test_any_text_gives_sane_readings(text):
    log = parse(text)
    assert all(sizes.total_mib >= 0 for sizes in [*log.load_report.buffers.values(), *log.fit_breakdown().values()])
    assert log.served_context is None or min(log.served_context.tokens, log.served_context.slots) > 0
