import pytest


@pytest.fixture
def llama(rig):
    return rig.MODELS_DIR / "llama-3.1-8b.gguf"


@pytest.fixture
def moe(rig):
    return rig.MODELS_DIR / "qwen3-30b-a3b.gguf"
