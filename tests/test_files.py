"""The permissions of written files and their locks, and the escaping of CSV text."""

import csv
import errno
import io
import os
import re
import stat
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from basketlab.files import format_csv, write_atomically
from basketlab.shop.locking import lock_file

SERVICE_IDS = 12345, 12346  # a uid and a gid
requires_root = pytest.mark.skipif(os.geteuid() != 0, reason="Only root can change a file's owner.")


@pytest.fixture
def set_umask():
    original = os.umask(0)
    yield os.umask
    os.umask(original)


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def get_permissions(path):
    return path.stat().st_uid, path.stat().st_gid, get_mode(path)


def write_text(path, text):
    with write_atomically(path) as temporary_path:
        assert get_mode(temporary_path) == 0o600
        temporary_path.write_text(text)


@pytest.mark.parametrize("umask", [0, 0o022, 0o277])
def test_new_files_and_directories_are_private(tmp_path, set_umask, umask):
    tmp_path.chmod(0o755)
    path = tmp_path / "a" / "b" / "file"
    set_umask(umask)
    with lock_file(path):
        assert get_mode(path.with_name(".file.lock")) == 0o600
        write_text(path, "new")

    assert [get_mode(entry) for entry in (path, *path.parents[:3])] == [0o600, 0o700, 0o700, 0o755]


def test_report_splits_and_checkpoints_are_private(run_cli, sample_path, tmp_path, set_umask):
    run_cli("compare", sample_path, "--model", "pop", "--out", tmp_path / "report", "--export-splits")
    run_cli("evaluate", sample_path, "--model", "pop", "--resume", tmp_path / "checkpoints")

    assert {path.suffix for path in tmp_path.rglob("*")} == {"", ".csv", ".html", ".npz"}
    assert {(path.is_dir(), get_mode(path)) for path in tmp_path.rglob("*")} == {
        (True, 0o700),
        (False, 0o600),
    }


@pytest.mark.parametrize("mode", [0o400, 0o640, 0o644])
def test_rewrite_keeps_mode(tmp_path, mode):
    write_text(path := tmp_path / "file", "old")
    path.chmod(mode)
    write_text(path, "new")

    assert (path.read_text(), get_mode(path)) == ("new", mode)


@requires_root
def test_rewrite_and_lock_keep_owner_and_group(tmp_path):
    write_text(path := tmp_path / "file", "old")
    os.chown(path, *SERVICE_IDS)
    path.chmod(0o440)
    with lock_file(path):
        assert get_permissions(tmp_path / ".file.lock") == (*SERVICE_IDS, 0o640)
        write_text(path, "new")

    assert get_permissions(path) == (*SERVICE_IDS, 0o440)


@requires_root
def test_rewrite_clears_group_bits_if_group_cannot_be_kept(tmp_path, monkeypatch):
    def deny_fchown(*_):
        raise PermissionError(errno.EPERM, "Operation not permitted")

    write_text(path := tmp_path / "file", "old")
    os.chown(path, *SERVICE_IDS)
    path.chmod(0o660)
    monkeypatch.setattr(os, "fchown", deny_fchown)
    write_text(path, "new")

    assert get_mode(path) == 0o600


def test_lock_file_is_deleted_by_outermost_release(tmp_path):
    with lock_file(tmp_path / "file"):
        with lock_file(tmp_path / "file"):
            pass
        assert (tmp_path / ".file.lock").exists()

    assert list(tmp_path.iterdir()) == []


def test_lock_serializes_concurrent_rewrites(tmp_path):
    def increment_counter(_):
        with lock_file(path):
            write_text(path, str(int(path.read_text()) + 1))

    write_text(path := tmp_path / "counter", "0")
    with ThreadPoolExecutor(4) as executor:
        list(executor.map(increment_counter, range(100)))

    assert path.read_text() == "100"


def format_cell(text):
    _header, (cell, _) = csv.reader(io.StringIO(format_csv(pd.DataFrame({"id": [text], "n": 1})), newline=""))
    return cell


@pytest.mark.parametrize("text", ["+4477", "=A1", "--5", "@a", "'+4477", "''=A1", "'007", "\ta", "\ra"])
def test_csv_escapes_formulas_and_escaped_text(text):
    assert format_cell(text) == f"'{text}"


@pytest.mark.parametrize("text", ["007", "'t Hoekje", "'7up", "a+b", "'"])
def test_csv_keeps_other_text(text):
    assert format_cell(text) == text


def test_csv_keeps_negative_numbers_and_missing_values():
    assert format_csv(pd.DataFrame({"id": [None, "a"], "n": [-1, 2]})) == "id,n\n,-1\na,2\n"


@given(st.text("'=+-@07a,\" ", max_size=5))
def test_csv_escaping_is_reversible(text):
    assert re.sub(r"^'(?='*([=+\-@]|\d+$))", "", format_cell(text)) == text
