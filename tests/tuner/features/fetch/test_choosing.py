"""The names are those of llama.cpp's release workflow."""

import pytest

from tuner.features.fetch.choosing import Target, suitable_builds, why_not_tried
from tuner.features.fetch.github import Asset, Release

NAMES = """llama-TAG-bin-macos-x64.tar.gz llama-TAG-bin-ubuntu-x64.tar.gz llama-TAG-bin-ubuntu-arm64.tar.gz
llama-TAG-bin-ubuntu-vulkan-x64.tar.gz llama-TAG-bin-ubuntu-rocm-10.0-x64.tar.gz llama-TAG-ui.tar.gz
llama-TAG-bin-ubuntu-sycl-fp16-x64.tar.gz llama-TAG-bin-ubuntu-openvino-2026.4.1-x64.tar.gz
llama-TAG-bin-ubuntu-cuda-12.8-x64.tar.gz cudart-llama-TAG-bin-ubuntu-cuda-12.8-x64.tar.gz
llama-TAG-bin-ubuntu-cuda-13.5-x64.tar.gz cudart-llama-TAG-bin-ubuntu-cuda-13.5-x64.tar.gz
llama-TAG-bin-win-cpu-x64.zip llama-TAG-bin-win-cpu-arm64.zip llama-TAG-bin-win-vulkan-x64.zip
llama-TAG-bin-win-cuda-12.4-x64.zip cudart-llama-bin-win-cuda-12.4-x64.zip llama-TAG-bin-win-sycl-x64.zip
llama-TAG-bin-win-cuda-13.5-x64.zip cudart-llama-bin-win-cuda-13.5-x64.zip"""


def release(tag, uploading=()):
    names = NAMES.replace("TAG", tag).split()
    states = ["starter" if any(part in name for part in uploading) else "uploaded" for name in names]
    return Release(
        tag, tuple(Asset(*each, "", "sha256:" + "0" * 64) for each in zip(names, range(99), states, strict=False))
    )


@pytest.mark.parametrize(
    ("system", "driver", "cards", "cuda"),
    [
        ("win", (13, 5), [(8, 6)], ["13.5", "12.4"]),
        ("win", (13, 0), [(8, 9)], ["12.4", "13.5"]),  # what the driver wholly supports comes first
        ("win", (13, 0), [(7, 5)], ["12.4"]),  # Turing gets PTX, which an older driver cannot compile
        ("win", (13, 5), [(6, 1)], ["12.4"]),  # CUDA 13 dropped Pascal
        ("win", (13, 5), [(8, 6), (6, 1)], ["12.4"]),
        ("win", (13, 0), [(12, 0)], ["13.5", "12.4"]),  # 12.4 is older than Blackwell
        ("win", (12, 8), [(12, 0)], ["12.4"]),
        ("win", (12, 2), [(8, 6)], ["12.4"]),
        ("win", (12, 2), [(7, 5)], []),
        ("win", (11, 4), [(3, 5)], []),
        ("win", None, [None], []),
        ("ubuntu", (13, 5), [None], ["12.8"]),
        ("ubuntu", (12, 4), [(8, 6)], ["12.8"]),
        ("ubuntu", (12, 2), [(8, 6)], []),
        ("ubuntu", None, [], []),  # AMD or Intel
    ],
)
def test_cuda_follows_the_driver_and_the_cards(system, driver, cards, cuda):
    builds = suitable_builds([release("b2")], Target(system, "x64", True, driver, tuple(cards)))
    assert [build.title for build in builds] == [*(f"CUDA {each}" for each in cuda), "Vulkan", "CPU"]
    for build, version in zip(builds, cuda, strict=False):
        program, runtime = build.assets
        assert program.name.startswith(f"llama-b2-bin-{system}-cuda-{version}-x64")
        assert runtime.name.startswith("cudart-") and f"{system}-cuda-{version}-x64" in runtime.name


def test_what_is_still_uploading_comes_from_the_release_before():
    builds = suitable_builds([release("b2", ["cudart"]), release("b1")], Target("win", "x64", True, (12, 8), ((8, 6),)))
    assert [build.folder_name for build in builds] == ["b1-cuda-12.4", "b2-vulkan", "b2-cpu"]


@pytest.mark.parametrize(
    ("target", "only", "name"),
    [
        (Target("ubuntu", "arm64", False), None, "llama-b2-bin-ubuntu-arm64.tar.gz"),
        (Target("win", "x64", False), None, "llama-b2-bin-win-cpu-x64.zip"),
        (Target("ubuntu", "x64", True), "rocm", "llama-b2-bin-ubuntu-rocm-10.0-x64.tar.gz"),
    ],
)
def test_one_build_without_a_gpu_or_when_a_back_end_is_named(target, only, name):
    assert [asset.name for build in suitable_builds([release("b2")], target, only) for asset in build.assets] == [name]


@pytest.mark.parametrize(
    ("glibc", "backends"),
    [((2, 39), ["cuda", "cuda", "vulkan", "cpu"]), ((2, 35), ["vulkan", "cpu"]), ((2, 31), [])],
    ids=["Ubuntu 24.04", "Ubuntu 22.04", "Ubuntu 20.04"],
)
def test_a_build_for_a_newer_glibc_is_not_downloaded_and_that_is_said(glibc, backends):
    target = Target("ubuntu", "x64", True, (13, 5), ((8, 6),), glibc)
    builds = suitable_builds([release("b2")], target)
    assert [build.backend for build in builds] == backends
    causes = why_not_tried(builds, target)
    assert len(causes) == 3 - len(set(backends))
    assert all(f"and this system has 2.{glibc[1]}" in cause and "needs glibc" in cause for cause in causes)
