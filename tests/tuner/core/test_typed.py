"""Numbers as people type them."""

import contextlib
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.cli.arguments import parse
from tuner.core import typed
from tuner.core.errors import InputError

READINGS = {
    typed.read_count: {
        **dict.fromkeys(["8192", " 8k ", "8K", "8 k", "8,192", "8.192", "8\xa0192", "8'192", "8k tokens"], 8192),
        **{"1.5k": 1536, "1M": 1048576, "2048.0": 2048, "-1": -1, "0": 0, "1_000": 1000},
    },
    typed.read_decimal: {"7,5": 7.5, ".5": 0.5, "0,125": 0.125, "1,500": 1500, "1,500.5": 1500.5, "1e-3": 0.001},
    typed.read_mib: {"512": 512, "1G": 1024, "1,5 GB": 1536, "1,024 MiB": 1024},
    typed.read_gib: {"24GB": 24, "12288 MiB": 12, "1T": 1024},
    typed.read_gb_per_s: {"936GB/s": 936, "1,008 GB/s": 1008, "1.8 TB/s": 1800},
    typed.read_tokens_per_s: {"20 t/s": 20, "1.1k": 1100},
    typed.read_seconds: {"90": 90, "90s": 90, "1,5 min": 90, "1m30s": 90, "1 min 30 s": 90, "1:30": 90, "250µs": 25e-5},
}


@pytest.mark.parametrize("read", READINGS)
def test_each_way_to_write_a_number(read):
    assert {text: read(text) for text in READINGS[read]} == READINGS[read]


@pytest.mark.parametrize("text", ["", "k", "1,5", "2.5", "8kk", "8 GB", "1,23,456", "nan", "9" * 5000])
def test_a_refusal_names_the_field_and_shows_the_way(text):
    with pytest.raises(InputError, match=r"^The context cannot be '.{0,40}'\. Give a whole number, as in 8192 or 8k"):
        typed.read_count(text, "The context")


@given(st.text("0123456789.,:e-+ kGms/", max_size=12))
def test_any_text_is_a_finite_number_or_a_refusal(text):
    for read in READINGS:
        with contextlib.suppress(InputError):
            assert math.isfinite(read(text))


@given(st.integers(0, 10**12))
def test_a_count_is_read_back_as_we_write_it(count):
    assert typed.read_count(f"{count:,}") == typed.read_count(str(count)) == count


def test_the_command_line_reads_them():
    tune = parse(
        [
            "tune",
            "m",
            "--ctx",
            "32K",
            "--vram-reserve",
            "1G",
            "--budget",
            "5m",
            "--min-tg",
            "7,5",
            "--range",
            "ubatch=512:2k",
        ]
    )
    assert (tune.ctx, tune.vram_reserve, tune.budget, tune.min_tg) == (32768, 1024, 300, 7.5)
    assert tune.range == [("ubatch", (512, 2048))]
    plan = parse(["plan", "m", "--ctx", "8,192", "--vram-bandwidth", "936GB/s", "--ram", "32x2", "--vram", "12x2"])
    assert (plan.ctx, plan.vram_bandwidth, plan.ram, plan.vram) == (8192, 936, 64, (12, 12))
    with pytest.raises(InputError, match="--users: The value cannot be 'few'"):
        parse(["plan", "m", "--users", "few"])
