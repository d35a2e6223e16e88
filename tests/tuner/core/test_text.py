import gzip
import io
import random
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tuner.core.errors import InputError
from tuner.core.text import decode, read_text, tidy

LOG = "load_tensors: Größe = 4403.49 MiB\nC:\\Users\\José\\model.gguf\n"


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r", "\r\r\n"])
def test_every_unicode_form_and_line_end_reads_alike(tmp_path, mark, encoding, end):
    text = LOG + "模型 🦙\n"
    (tmp_path / "log").write_bytes((mark + text.replace("\n", end)).encode(encoding))
    assert read_text(str(tmp_path / "log")) == text


@pytest.mark.skipif(sys.platform == "win32", reason="there, only the system's code page is offered")
@pytest.mark.parametrize(
    ("encoding", "folder"),
    [
        *(("cp1252", folder) for folder in ("modèle", "José", "Größe", "niño", "João", "Modelle für Jörg")),
        *(("cp1251", folder) for folder in ("Дмитрий", "Пользователь", "Мои модели", "Загрузки")),
        *(("gbk", folder) for folder in ("模型", "张伟", "下载", "我的模型")),
    ],
)
def test_a_path_in_a_legacy_code_page_is_read(encoding, folder):
    command = f"llama-server -m D:\\{folder}\\model.gguf -c 4096\r\n"
    assert decode(command.encode(encoding)) == command


def test_utf_8_with_rare_characters_is_not_taken_for_a_code_page():
    text = '{"inputs": [{"name": "祷伯苯溅祷伯苯溅祷", "shape": [1, 4], "datatype": "INT64", "data": [101, 7592]}]}'
    assert decode(text.encode()) == text


def test_a_log_with_a_character_cut_in_half_keeps_its_figures(tmp_path):
    sizes = "load_tensors: CUDA0 model buffer size = 4403.49 MiB\n"
    merges = 'tokenizer.ggml.merges arr[str,151387] = ["▁ t", "😀", "Ġ'.encode()[:-1]
    (tmp_path / "log").write_bytes(merges + b"...\n" + sizes.encode())
    assert read_text(str(tmp_path / "log")).endswith("...\n" + sizes)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_log_full_of_colours_is_read(tmp_path, encoding):
    (tmp_path / "log").write_bytes(("\x1b[34m0.01\x1b[0m \x1b[32mI\x1b[0m José\n" * 40).encode(encoding))
    assert read_text(str(tmp_path / "log")) == "0.01 I José\n" * 40


def test_utf16_added_to_a_narrow_file_is_read():
    first = "an ordinary line\n" * 20
    assert tidy(decode(first.encode() + "added\r\n".encode("utf-16-le"))) == first + "added\n"


def test_terminal_codes_go():
    assert tidy("\x1b[1;32mINFO\x1b[0m a\x1b[K\tb\x1b]0;title\x07\x08\u202e") == "INFO a\tb"


def test_a_dash_is_standard_input(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(LOG.encode("utf-16"))))
    assert read_text("-") == LOG


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "There is no file"),
        (b"x" * 5001, "larger than 5,000 bytes"),
        (b"GGUF\3\0\0\0" + bytes(9000), "is a GGUF model"),
        (gzip.compress(random.Random(1).randbytes(2000)), "is not text"),
        (bytes(2000), "is not text"),
    ],
    ids=["missing", "large", "model", "packed", "zeros"],
)
def test_what_cannot_be_read_is_refused(tmp_path, content, message):
    if content:
        (tmp_path / "file").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_text(str(tmp_path / "file"), limit_bytes=5000)


def test_a_folder_is_refused(tmp_path):
    with pytest.raises(InputError, match="cannot be read"):
        read_text(str(tmp_path))


@given(st.binary(max_size=200))
def test_any_bytes_become_safe_text(data):
    text = tidy(decode(data))
    assert tidy(text) == text and not set(text) & set("\r\x1b\0")
    text.encode("utf-8")
