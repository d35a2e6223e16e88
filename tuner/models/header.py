"""A bounded reader of one GGUF file's header. It never touches the weights and skips the vocabulary."""

import math
import mmap
import os
import struct
from dataclasses import dataclass
from pathlib import Path

from tuner.core.errors import InputError

MAX_HEADER_BYTES = 64 << 20  # the largest vocabularies take about 16 MiB
MAX_KEYS = 1024
MAX_TENSORS = 16384
MAX_ARRAY_STRINGS = 2_500_000  # over the whole header; the largest vocabularies with their merges hold under a million
MAX_TENSOR_VALUES = 1 << 48
_KEPT_NAME_BYTES = 128  # llama.cpp itself reads tensor names of up to 64
_KEPT_ARRAY_ITEMS = 1024  # enough for one value per layer
_KEPT_STRING_BYTES = 1024
_DOWNLOAD_AGAIN = "Download it again."

_SCALARS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_STRING, _ARRAY = 8, 9


@dataclass(frozen=True)
class SkippedArray:
    length: int


Value = int | float | str | tuple[int | float, ...] | SkippedArray


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]
    kind: str
    bytes: int


@dataclass(frozen=True)
class Header:
    metadata: dict[str, Value]
    tensors: tuple[Tensor, ...]
    file_bytes: int


class _Cursor:
    def __init__(self, path: Path, data: mmap.mmap) -> None:
        self._path, self._data = path, data
        self._strings_left = MAX_ARRAY_STRINGS
        self.position = 0

    def damaged(self, cause: str) -> InputError:
        return InputError(f"{self._path} is damaged: {cause}. {_DOWNLOAD_AGAIN}")

    def skip(self, count: int) -> int:
        start, self.position = self.position, self.position + count
        if self.position > MAX_HEADER_BYTES:
            raise self.damaged(f"its header claims more than {MAX_HEADER_BYTES >> 20} MiB")
        if self.position > len(self._data):
            raise InputError(f"{self._path} is cut short in its header. {_DOWNLOAD_AGAIN}")
        return start

    def numbers(self, code: str, count: int = 1) -> tuple[int, ...]:
        return struct.unpack_from(f"<{count}{code}", self._data, self.skip(count * struct.calcsize("<" + code)))

    def count(self, code: str, limit: int, what: str) -> int:
        (count,) = self.numbers(code)
        if count > limit:
            raise self.damaged(f"it claims {count:,} {what}, and the limit is {limit:,}")
        return count

    def string(self, kept: int = _KEPT_STRING_BYTES) -> str:
        (length,) = self.numbers("Q")
        start = self.skip(length)
        return self._data[start : start + min(length, kept)].decode(errors="replace")

    def value(self) -> Value:
        (kind,) = self.numbers("I")
        if kind == _STRING:
            return self.string()
        if kind != _ARRAY:
            return self.numbers(self._code(kind))[0]
        (kind,) = self.numbers("I")
        if kind == _STRING:
            return self._skip_strings(self.count("Q", self._strings_left, "more strings"))
        (length,) = self.numbers("Q")
        if length <= _KEPT_ARRAY_ITEMS:
            return self.numbers(self._code(kind), length)
        self.skip(length * struct.calcsize("<" + self._code(kind)))
        return SkippedArray(length)

    def _code(self, kind: int) -> str:
        if kind not in _SCALARS:
            raise self.damaged("it nests arrays" if kind == _ARRAY else f"it has a value of unknown type {kind}")
        return _SCALARS[kind]

    def _skip_strings(self, length: int) -> SkippedArray:
        self._strings_left -= length
        # The one hot loop: a vocabulary has hundreds of thousands of entries.
        unpack, data, position = struct.Struct("<Q").unpack_from, self._data, self.position
        last = min(len(data), MAX_HEADER_BYTES) - 8
        for _ in range(length):
            if position > last:
                position += 8
                break
            position += 8 + unpack(data, position)[0]
        self.skip(position - self.position)
        return SkippedArray(length)


def read_header(path: Path) -> Header:
    try:
        if path.is_dir():
            raise InputError(f"{path} is a folder. Pick the .gguf file inside it.")
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is not an ordinary file. Pick a .gguf file.")
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            if not size:
                raise InputError(f"{path} is empty. {_DOWNLOAD_AGAIN}")
            _check_magic(path, file.read(32))
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                return _parse(path, _Cursor(path, data), size)
    except FileNotFoundError:
        raise InputError(f"{path} does not exist. Check the path.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path and its permissions.") from None


def _check_magic(path: Path, start: bytes) -> None:
    if start.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer, not the model. Run `git lfs pull` or download the file itself.")
    if not start.startswith(b"GGUF"):
        raise InputError(f"{path} is not a GGUF file. Pick a model that ends in .gguf, or convert this one.")


def _parse(path: Path, cursor: _Cursor, size: int) -> Header:
    _, version = cursor.numbers("I", 2)
    if version not in (2, 3):
        raise InputError(f"{path} has GGUF version {version}; llama.cpp reads 2 and 3. Get a current conversion.")
    tensor_count = cursor.count("Q", MAX_TENSORS, "tensors")
    metadata = {cursor.string(): cursor.value() for _ in range(cursor.count("Q", MAX_KEYS, "metadata keys"))}
    entries = []
    for _ in range(tensor_count):
        name, shape = cursor.string(_KEPT_NAME_BYTES), cursor.numbers("Q", cursor.count("I", 4, "dimensions"))
        if math.prod(shape) > MAX_TENSOR_VALUES:
            raise cursor.damaged("it claims a tensor larger than any disk")
        entries.append((name, shape, cursor.numbers("I")[0], cursor.numbers("Q")[0]))

    alignment = metadata.get("general.alignment", 32)
    if not isinstance(alignment, int) or alignment <= 0:
        raise cursor.damaged("its alignment is not a positive number")
    data_bytes = size - -(-cursor.position // alignment) * alignment
    starts = sorted({offset for *_, offset in entries})
    room = {start: max(0, end - start) for start, end in zip(starts, [*starts[1:], data_bytes], strict=False)}
    tensors = tuple(_tensor(name, shape, kind, room[offset]) for name, shape, kind, offset in entries)
    needed = max((entry[3] + tensor.bytes for entry, tensor in zip(entries, tensors, strict=True)), default=data_bytes)
    if needed > data_bytes:
        raise InputError(f"{path} is cut short: {needed - data_bytes:,} bytes are missing. {_DOWNLOAD_AGAIN}")
    return Header(metadata, tensors, size)


def _tensor(name: str, shape: tuple[int, ...], kind: int, room: int) -> Tensor:
    import gguf  # brings numpy, which commands that only read sessions can do without

    try:
        known = gguf.GGMLQuantizationType(kind)
    except ValueError:  # a type newer than the library: the gap to the next tensor is its size
        return Tensor(name, shape, f"type {kind}", room)
    block, block_bytes = gguf.GGML_QUANT_SIZES[known]
    return Tensor(name, shape, known.name, math.prod(shape) // block * block_bytes)
