import pytest

from tests.support import CARD, setup_for
from tuner.core.errors import InputError
from tuner.records.setup import FixedFlags
from tuner.tuning.preview import preview


@pytest.fixture
def moe(rig):
    return rig.MODELS_DIR / "qwen3-30b-a3b.gguf"


def test_a_small_model_goes_to_the_gpu_if_there_is_one(sample):
    assert preview(setup_for(sample)).verdict.startswith("Fits entirely on the GPU.")
    on_cpu = preview(setup_for(sample, devices=()))
    assert "runs on the CPU" in on_cpu.verdict
    assert [device.name for device in on_cpu.devices] == ["RAM"]


@pytest.mark.parametrize("devices", [(CARD,), ()])
def test_a_projector_and_a_draft_model_are_counted_and_named(sample, devices):
    fixed = FixedFlags(kept=("-mm", "a.gguf", "-md", "b.gguf"), companions_mib=3000)
    alone, both = (preview(setup_for(sample, devices, each)).devices for each in (None, fixed))
    assert both[0].needed_mib - alone[0].needed_mib == pytest.approx(3000)
    assert (both[0].companions, both[0].companions_mib) == ("projector and draft model", 3000)
    assert both[1:] == alone[1:]


def test_a_longer_context_pushes_experts_into_ram_and_the_reserve_stays_free(moe):
    short, long = (preview(setup_for(moe, ctx=ctx)) for ctx in (4096, 32768))
    assert "of experts in RAM" in long.verdict
    assert long.devices[0].buffers.cache_mib == 8 * short.devices[0].buffers.cache_mib
    assert long.devices[1].buffers.weights_mib > short.devices[1].buffers.weights_mib
    for gpu in (short.devices[0], long.devices[0]):
        assert gpu.total_mib - 1024 < gpu.others_mib + gpu.buffers.total_mib + gpu.reserve_mib <= gpu.total_mib


def test_too_little_ram_is_a_warning_and_then_a_refusal(moe):
    assert not preview(setup_for(moe)).is_tight
    assert preview(setup_for(moe, ram_mib=10000)).is_tight
    with pytest.raises(InputError, match="does not fit this machine"):
        preview(setup_for(moe, ram_mib=4000))
