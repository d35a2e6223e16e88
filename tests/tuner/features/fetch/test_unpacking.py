import contextlib
import tarfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.runs import needs_symlinks
from tests.tuner.features.fetch.local_github import tar_of, zip_of
from tuner import Control, JobError
from tuner.features.fetch import unpacking


def unpack(root, content):
    """Returns the folder, having checked that nothing was written beside it."""
    (root / "archive").write_bytes(content)
    try:
        name = "a.zip" if content.startswith(b"PK") else "a.tar.gz"
        unpacking.unpack(root / "archive", name, root / "build", root, Control())
    finally:
        assert {path.name for path in root.iterdir()} <= {"archive", "build"}
    return root / "build"


def member(kind, link=""):
    made = tarfile.TarInfo()
    made.type, made.linkname = kind, link
    return made


@needs_symlinks
def test_links_survive_and_a_second_archive_lands_beside_the_first(tmp_path):
    links = {"a.so": "a.so.1", "a.so.1": "a.so.1.0", "a.so.1.0": b"a", "b.so": member(tarfile.LNKTYPE, "top/a.so.1.0")}
    unpack(tmp_path, tar_of(links, "top"))
    folder = unpack(tmp_path, zip_of({"build/": b"", "build/bin/c.dll": b"c"}))
    assert [(folder / name).read_bytes() for name in ("a.so", "b.so", "c.dll")] == [b"a", b"a", b"c"]
    assert (folder / "a.so").is_symlink()


@pytest.mark.parametrize(
    "content",
    [
        tar_of({"good": b"1", "../../escaped": b"1"}),
        tar_of({"link": "../..", "link/escaped": b"1"}),
        tar_of({"link": "/"}),
        tar_of({"link": member(tarfile.LNKTYPE, "../archive")}),
        tar_of({"pipe": member(tarfile.FIFOTYPE)}),
        tar_of({"good": bytes(range(256)) * 999})[:600],
        tar_of({"large": bytes(2 << 20)}),
        zip_of({"..\\escaped": b"1"}),
        zip_of({"C:/escaped": b"1"}),
        zip_of({"a.dll:stream": b"1"}),
        zip_of({".. /escaped": b"1"}),
        zip_of({"large": bytes(2 << 20)}),
        b"<html>",
    ],
    ids=lambda _: "",
)
def test_an_unsafe_or_damaged_archive_adds_nothing(tmp_path, monkeypatch, content):
    monkeypatch.setattr(unpacking, "MAX_BYTES", 1 << 20)
    with pytest.raises(JobError, match="is not unpacked"):
        unpack(tmp_path, content)
    assert not (tmp_path / "build").exists()


NAMES = st.lists(st.sampled_from(["a", "b", "a", ".", ".."]), min_size=1, max_size=3).map("/".join)


@pytest.mark.slow
@settings(max_examples=60)
@given(st.dictionaries(NAMES, st.just(b"1") | NAMES, max_size=4))
def test_no_mix_of_files_and_links_leads_out(tmp_path_factory, files):
    root = tmp_path_factory.mktemp("unpacking")
    with contextlib.suppress(JobError):
        folder = unpack(root, tar_of(files))
        assert all(".." not in path.readlink().parts for path in folder.rglob("*") if path.is_symlink())
