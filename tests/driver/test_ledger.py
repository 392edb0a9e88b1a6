import errno
import fcntl
import os
import subprocess

import pytest

from slurmgate.errors import InputError, NoVerdictError
from slurmgate.hosts.remote.operations import RECEIPT, Operations
from slurmgate.outdir.layout import OutFolder
from slurmgate.outdir.ledger import Ledger
from slurmgate.outdir.locks import AlreadyOwned, editing, is_owned, owning


def test_a_ledger_cut_at_any_byte_keeps_its_whole_lines_and_takes_more(tmp_path):
    path, warnings = tmp_path / "ledger.jsonl", []
    ledger = Ledger(path, warnings.append)
    ledger.append_all({"kind": "void", "name": name} for name in "ab")
    whole = path.read_bytes()
    for size in range(len(whole) + 1):
        path.write_bytes(whole[:size])
        warnings.clear()
        kept = set("ab"[: max(0, whole[:size].count(b"\n") - 1)])
        assert {entry.name for entry in ledger.read().entries} == kept
        ledger.append("void", name="c")
        assert {entry.name for entry in ledger.read().entries} == kept | {"c"}
        assert bool(warnings) == (size > 0 and whole[size - 1] != ord("\n"))


def test_a_newer_ledger_is_refused(tmp_path):
    (tmp_path / "l").write_text('{"kind":"ledger","schema_version":2}\n')
    with pytest.raises(InputError, match="l:1: a newer slurmgate"):
        Ledger(tmp_path / "l", print).read()


def test_a_full_disk_is_named(tmp_path):
    (tmp_path / "l").symlink_to("/dev/full")
    with pytest.raises(NoVerdictError, match="No space left"):
        Ledger(tmp_path / "l", print).append("void", name="a")


def test_shards_have_one_owner_each(tmp_path):
    out = OutFolder(tmp_path)
    with owning(out, ["a"]), owning(out, ["b"]):
        assert [is_owned(out, shard) for shard in ("a", "c", None)] == [True, False, True]
        for rival in (["a"], None):
            with pytest.raises(AlreadyOwned), owning(out, rival):
                pass
    assert not is_owned(out, None)


@pytest.fixture(params=[errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def take_away(request, monkeypatch):
    def refuse(*_):
        raise OSError(request.param, os.strerror(request.param))

    return lambda *calls: [monkeypatch.setattr(fcntl, call, refuse) for call in calls]


def test_the_ledger_needs_no_flock(tmp_path, take_away):
    take_away("flock")
    ledger = Ledger(tmp_path / "l", print)
    for name in "ab":
        ledger.append("void", name=name)
    assert [entry.name for entry in ledger.read().entries] == ["a", "b"]


def test_an_output_folder_without_any_locks_is_refused_with_the_remedy(tmp_path, take_away):
    take_away("flock", "fcntl")
    out = OutFolder(tmp_path)
    for using in (editing(out), owning(out, None)):
        with pytest.raises(InputError, match="Put --out on a local disk"), using:
            pass
    assert not is_owned(out, None)


def test_a_submission_is_seen_to_run_without_any_locks(tmp_path, take_away):
    take_away("flock", "fcntl")
    operations = Operations({})
    with (tmp_path / RECEIPT).open("ab") as receipt:
        with subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=receipt):
            assert operations.receipt(str(tmp_path))["busy"]
        assert not operations.receipt(str(tmp_path))["busy"]
