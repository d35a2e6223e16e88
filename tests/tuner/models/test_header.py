import struct

import gguf
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import write_gguf
from tuner import InputError, open_model
from tuner.models.header import SkippedArray, read_header

START = b"GGUF" + struct.pack("<I", 3)


def key(kind, body):
    return START + struct.pack("<QQQ", 0, 1, 1) + b"k" + struct.pack("<I", kind) + body


def test_agrees_with_the_reference_reader(sample):
    ours, theirs = read_header(sample), gguf.GGUFReader(sample)
    assert [(t.name, t.shape, t.kind, t.bytes) for t in ours.tensors] == [
        (t.name, tuple(t.shape), t.tensor_type.name, t.n_bytes) for t in theirs.tensors
    ]
    for name, value in ours.metadata.items():
        expected = theirs.fields[name].contents()
        assert value == (SkippedArray(len(expected)) if isinstance(expected, list) else expected)


VALUES = st.one_of(
    st.integers(0, 2**32 - 1), st.booleans(), st.text(min_size=1), st.lists(st.integers(0, 999), min_size=1)
)


@pytest.mark.slow
@given(st.dictionaries(st.from_regex(r"x\.[a-z_]{1,12}", fullmatch=True), VALUES, max_size=8))
def test_reads_back_whatever_was_written(tmp_path_factory, keys):
    metadata = read_header(write_gguf(tmp_path_factory.getbasetemp() / "written.gguf", "llama", keys)).metadata
    assert {name: metadata[name] for name in keys} == {
        k: tuple(v) if isinstance(v, list) else v for k, v in keys.items()
    }


@given(st.lists(st.tuples(st.integers(0, 330), st.integers(0, 255)), max_size=6), st.integers(0, 900))
def test_damage_is_refused_or_harmless(tmp_path_factory, changes, cut):
    path = tmp_path_factory.getbasetemp() / "damaged.gguf"
    keys = {
        "llama.block_count": 1,
        "llama.embedding_length": 32,
        "llama.attention.head_count": [4],
        "general.name": "x",
    }
    content = bytearray(write_gguf(path, "llama", keys).read_bytes())
    for position, byte in changes:
        content[position] = byte
    path.write_bytes(content if cut % 2 else content[:cut])
    try:
        assert open_model(path).layers
    except InputError as error:
        assert str(path) in str(error)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (START + struct.pack("<QQ", 2**60, 0), "tensors"),
        (START + struct.pack("<QQ", 0, 2**60), "metadata keys"),
        (key(8, struct.pack("<Q", 2**62)), "header claims more than"),
        (key(9, struct.pack("<IQ", 8, 2**40)), "strings"),
        (key(9, struct.pack("<IQ", 4, 2**50)), "header claims more than"),
        (key(9, struct.pack("<IQ", 9, 1)), "nests arrays"),
        (b"GGUF" + struct.pack(">I", 3) + bytes(16), "big-endian"),
        (b"GGUF" + struct.pack("<I", 1) + bytes(16), "GGUF version"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_absurd_headers_are_refused(tmp_path, content, cause):
    (tmp_path / "absurd.gguf").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read_header(tmp_path / "absurd.gguf")


def test_a_type_newer_than_the_library_is_sized_by_its_offsets(tmp_path):
    path = write_gguf(tmp_path / "new.gguf", "llama", tensors=["first", "second"])
    entry = b"first" + struct.pack("<IQQ", 2, 32, 4)
    path.write_bytes(path.read_bytes().replace(entry + struct.pack("<I", 0), entry + struct.pack("<I", 250)))
    assert [(tensor.kind, tensor.bytes) for tensor in read_header(path).tensors] == [("type 250", 512), ("F32", 512)]
