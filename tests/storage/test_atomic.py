import os
import subprocess
import sys

import pytest

from ppca_dask.storage.atomic import atomic_file

STALLING_WRITER = """
import sys
from ppca_dask.storage.atomic import atomic_file

with atomic_file(sys.argv[1], overwrite=True) as draft:
    draft.write_text("half")
    print(sorted({"dask", "xarray", "zarr"} & set(sys.modules)), flush=True)
    input()
"""


def write(path, text):
    with atomic_file(path, overwrite=True) as draft:
        draft.write_text(text)


def test_a_draft_is_spared_while_its_writer_lives_and_removed_once_it_is_killed(tmp_path):
    path, neighbour = tmp_path / "a[1].csv", tmp_path / "a1.csv"
    command = [sys.executable, "-c", STALLING_WRITER, str(path)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        assert writer.stdout.readline().strip() == b"[]"
        write(path, "first")
        writer.kill()
    write(neighbour, "other")
    assert sorted(file.read_text() for file in tmp_path.iterdir()) == ["first", "half", "other"]
    write(path, "second")
    assert sorted(file.read_text() for file in tmp_path.iterdir()) == ["other", "second"]


def test_a_file_reaches_the_disk_before_it_replaces_the_old_one(tmp_path, monkeypatch):
    path, synced = tmp_path / "a.csv", []
    write(path, "old")
    path.chmod(0o600)
    monkeypatch.setattr(os, "fsync", lambda fd: synced.append((os.read(fd, 9), path.read_text())))
    write(path, "new")
    assert synced == [(b"new", "old")]
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_pattern_below_a_name_with_brackets_protects_its_matches(tmp_path):
    write(tmp_path / "run[1]/a.nc", "data")
    inputs = [tmp_path / "run[1]/*.nc"]
    with pytest.raises(ValueError, match="is the input"):
        atomic_file(tmp_path / "run[1]/a.nc", overwrite=True, inputs=inputs).__enter__()
