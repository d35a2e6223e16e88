import httpx
from hypothesis import given
from hypothesis import strategies as st

from tuner.engines.binary import inspect_server, read_devices, read_flags
from tuner.engines.completion import Completion
from tuner.engines.protocol import Progress
from tuner.llamacpp import log as llama_log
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


def test_buffers_add_up_by_device():
    report = llama_log.read_load(LOAD)
    assert report.buffers == {"CUDA0": Buffers(4788.5, 702, 1124), "Host": Buffers(770, 0, 384)}
    assert report.pci == {"CUDA0": "0000:0a:00.0"}


def test_failing_to_pin_memory_is_not_running_out_of_it():
    assert (
        llama_log.out_of_memory_line("ggml_cuda_host_malloc: failed to allocate 9 MiB of pinned memory: out of memory")
        is None
    )
    assert llama_log.out_of_memory_line("vk::Device::allocateMemory: ErrorOutOfDeviceMemory")


@given(st.lists(st.sampled_from(LOAD.split(" ")) | st.text(max_size=5)).map(" ".join))
def test_any_text_gives_sane_readings(text):
    sizes = [*llama_log.read_load(text).buffers.values(), *llama_log.read_breakdown(text).values()]
    assert all(buffers.total_mib >= 0 for buffers in sizes)
    assert all(flag.startswith("-") for flag in read_flags(text))
    assert all(device.total_mib > 0 for device in read_devices(text))


def test_a_real_help_text_tells_switches_from_flags_with_values(real_server):
    flags = inspect_server(str(real_server)).dialect.flags
    assert all(flags[flag] for flag in ("-ngl", "--n-cpu-moe", "-fa", "-ot", "--port", "-ctxcp", "--fit"))
    assert not any(flags[flag] for flag in ("--jinja", "-cmoe", "--swa-full", "-kvu", "--no-warmup", "--no-mmproj"))


def test_generated_line_separators_and_broken_text_do_not_break_the_stream():
    def event(text, n):
        timings = f'"prompt_n":5,"prompt_ms":100,"predicted_n":{n},"predicted_ms":{20 * n}'
        return b'data: {"content":"%s","tokens":[7],"stop":%s,"timings":{%s}}\n\n' % (
            text,
            b"true" if n == 3 else b"false",
            timings.encode(),
        )

    body = event("\u2028\x85".encode(), 1) + event(b"\xe2\x80", 2) + event(b"", 3)
    client = httpx.Client(
        base_url="http://server", transport=httpx.MockTransport(lambda _: httpx.Response(200, content=body))
    )
    completion = Completion(client, 0, [1, 2], 3, 60)
    completion.run()
    assert (completion.error, completion.conversation, completion.prompt) == (None, [1, 2, 7, 7, 7], Progress(5, 0.1))
    assert (completion.generation.tokens, round(completion.generation.seconds, 6)) == (2, 0.04)
