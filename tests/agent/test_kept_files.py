"""Whatever is done to a held try's files is undone or named."""

import os
import random
import shutil

import pytest

from slurmgate.agent.shell import kept_files
from slurmgate.agent.shell.kept_files import KeptFiles

NAMES = ["run.log", "out/a.json", "out/deep/b", "out/empty", "out/link", "results/run-0.jsonl"]


def contents(folder):
    paths = (path for path in folder.rglob("*") if path.relative_to(folder).parts[0] != "held")
    return {
        str(path): os.readlink(path) if path.is_symlink() else (path.read_bytes(), path.stat().st_mode)
        for path in paths
        if path.is_symlink() or path.is_file()
    }


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def meddle(rng, folder):
    path = folder / rng.choice([*NAMES, "out/new", "out/deep/new", "new.log"])
    match rng.randrange(5):
        case 0:
            shutil.rmtree(folder / "out", ignore_errors=True)
        case 1:
            path.unlink(missing_ok=True)
        case 2 if path.is_file():  # of the same size, and as old
            old = path.stat()
            path.write_bytes(b"x" * old.st_size)
            os.utime(path, ns=(old.st_atime_ns, old.st_mtime_ns))
        case 3 if path.parent.is_dir():
            path.unlink(missing_ok=True)
            path.symlink_to("elsewhere")
        case _:
            put(path, rng.randbytes(30))


def wait_for_a_new_stamp(folder):
    probe, newest = folder.parent / "probe", max(path.lstat().st_ctime_ns for path in folder.rglob("*"))
    while probe.write_text("") or probe.stat().st_ctime_ns <= newest:
        pass


@pytest.mark.parametrize("seed", range(20))
def test_files_are_put_back(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(kept_files, "PIECE_BYTES", 16)
    rng, folder = random.Random(seed), tmp_path / "try"
    for name in set(NAMES) - {"out/link"}:
        put(folder / name, b"" if "empty" in name else b"a secret in " + name.encode())
    (folder / "out/link").symlink_to("a.json")
    (folder / "out/deep/b").chmod(0o755)
    before, kept = contents(folder), KeptFiles(str(folder), str(tmp_path / "store"))
    assert b"secret" not in (tmp_path / "store").read_bytes()
    wait_for_a_new_stamp(folder)
    for _ in range(5):
        meddle(rng, folder)
    assert kept.put_back() == []
    assert contents(folder) == before


def test_what_cannot_be_put_back_is_named(tmp_path):
    folder, store = tmp_path / "try", tmp_path / "store"
    for name, size in {"small": 5, "large": 50, "untouched": 60}.items():
        put(folder / name, bytes(size))
    kept = KeptFiles(str(folder), str(store), most_bytes=20)
    for path in (folder / "small", folder / "large", store):
        put(path, b"changed")
    assert kept.put_back() == ["large", "small"]
