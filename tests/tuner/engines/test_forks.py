"""ik_llama.cpp, as far as it can be tested without a build of it."""

import contextlib
import math
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tuner
from tests.support.runs import linux_only
from tuner.core.generators import finish
from tuner.engines.binary import inspect_server, read_indented_flags, read_started_devices
from tuner.engines.loopback import LoopbackServer
from tuner.engines.text_completion import TextCompletion
from tuner.records.engine_info import IK_LLAMA_CPP, Ability, Device

# These have the layout of its --help and of its log.
HELP = """usage: llama-server [options]

general:

  -c,    --ctx-size N             size of the prompt context
  -ctx-ckpt N, --ctx-checkpoints N
                                  max number of context checkpoints
  -ub,   --ubatch-size N          physical maximum batch size
  -fa, --flash-attn (auto|on|off|0|1)
                                  set Flash Attention
                                  - layer (default): this is no flag
  -no-fmoe, --no-fused-moe        disable fused MoE
  -mla,  --mla-use                enable MLA
  -rtr,  --run-time-repack        repack tensors
         --fit                    determine which tensors to offload
  --spec-type SPEC[:k=v,...]      speculative stage entry
  -m,    --model FNAME            model path
         --host HOST              ip address to listen
         --port PORT              port to listen

export-lora:

  -m,    --model                  model path from which to load base model
"""
CUDA_START = """ggml_cuda_init: found 2 CUDA devices:
  Device 0: NVIDIA GeForce RTX 3090, compute capability 8.6, VMM: yes, VRAM: 24135 MiB
  Device 1: Tesla P40, compute capability 6.1, VMM: yes, VRAM: 22905 MiB
CUDA0: using device CUDA0 - 23300 MiB free
CUDA1: using device CUDA1 - 22700 MiB free
"""
VULKAN_START = """ggml_vulkan: 0 = AMD Radeon RX 7800 XT (RADV NAVI32) (radv) | uma: 0 | fp16: 1 | warp size: 64
Vulkan0: using device Vulkan0 - 16368 MiB free
"""


def test_the_older_layout_of_help_is_read():
    flags = read_indented_flags(HELP)
    assert [flag for flag, takes_value in flags.items() if not takes_value] == [
        *("-no-fmoe", "--no-fused-moe", "-mla", "--mla-use", "-rtr", "--run-time-repack", "--fit")
    ]
    assert flags.keys() >= {"-ctx-ckpt", "--ctx-checkpoints", "-fa", "--flash-attn", "--spec-type", "-m"}


@given(st.integers(0, len(HELP)), st.text(max_size=20))
def test_any_help_gives_only_flags(place, junk):
    flags = read_indented_flags(HELP[:place] + junk + HELP[place:])
    assert all(flag.startswith("-") and not set(flag) & set(" ,\n") for flag in flags)


def test_devices_are_read_from_the_log_of_a_start():
    assert read_started_devices(CUDA_START) == (
        Device("CUDA0", "NVIDIA GeForce RTX 3090", 24135, 23300),
        Device("CUDA1", "Tesla P40", 22905, 22700),
    )
    assert read_started_devices(VULKAN_START) == (
        Device("Vulkan0", "AMD Radeon RX 7800 XT (RADV NAVI32)", 16368, 16368),
    )
    assert read_started_devices("CPU: using device CPU - 0 MiB free") == ()


@pytest.fixture
def fork(tmp_path):
    """A program that answers the questions before a trial as ik_llama.cpp does."""
    (tmp_path / "help").write_text(HELP)
    path = tmp_path / "llama-server"
    path.write_text(
        f"""#!/bin/sh
case "$*" in
  *--help) cat '{tmp_path}/help'; exit 1;;
  *--version) echo 'version: 4000 (8337e4cd)';;
  *) echo 'CPU: using device CPU - 0 MiB free'; exit 1;;
esac
"""
    )
    path.chmod(0o755)
    return path


@linux_only
def test_the_fork_is_described_by_its_family(fork):
    engine = inspect_server(str(fork))
    assert (engine.version, engine.dialect.family) == ("ik_llama.cpp 4000 (8337e4cd)", IK_LLAMA_CPP)
    assert engine.dialect.flags["-mla"] and not engine.fits_itself
    assert engine.dialect.can(Ability.CHECKPOINTS) and not engine.dialect.can(Ability.SPECULATION_TYPES)


@linux_only
def test_a_key_that_the_fork_would_ignore_is_never_relied_on(fork, sample):
    command = tuner.read_command("llama-server -m a.gguf -c 512 --api-key hunter2").for_tuning()
    options = tuner.Options(model=sample, server=fork, cpu_only=True, users=1, ctx=512)
    with pytest.raises(tuner.InputError, match="does not read LLAMA_API_KEY"):
        next(tuner.tune(replace(options, command=command)))
    with contextlib.closing(tuner.tune(replace(options, fixed_flags=("--host", "0.0.0.0")))) as run:
        assert any("Add --api-key-file" in warning for warning in next(run).setup.warnings)


@linux_only
def test_the_forks_own_speculation_is_held_fixed(fork, sample):
    flags = ("--spec-type", "ngram-mod:n_max=16", "-mla", "3")
    options = tuner.Options(model=sample, server=fork, cpu_only=True, fixed_flags=flags)
    with contextlib.closing(tuner.tune(options)) as run:
        assert next(run).setup.fixed.kept == flags


def test_a_reply_in_text_is_timed_and_goes_on_the_conversation(rig, power_on):
    power_on("tower-24g")
    with contextlib.closing(LoopbackServer()) as server:
        finish(
            server.start(
                [str(rig.TOOLS_DIR / "llama-server"), "-m", str(rig.MODELS_DIR / "qwen3-0.6b.gguf"), "-c", "256"]
            )
        )
        completion = TextCompletion(server.client, 0, list(range(2000, 2020)), 12, math.inf)
        completion.run()
    assert (completion.error, completion.has_ended) == (None, False)
    assert (completion.prompt.tokens, completion.generated) == (20, 12) and completion.generation.seconds > 0
    assert len(completion.conversation) == 32 and len(set(completion.conversation[20:])) > 1
    assert max(completion.conversation) < 151936
