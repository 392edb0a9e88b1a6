"""Removes objects and packs that are cut off or corrupt. Git never fetches again what it believes it has."""

import hashlib
import zlib
from pathlib import Path

from slurmgate.workspace.folder import Workspace, files_below, read
from slurmgate.workspace.git import Git

_CHUNK = 1 << 20


def mend_objects(workspace: Workspace, git: Git) -> None:
    objects = git.folder / "objects"
    for path in list(files_below(objects)):
        name = path.parent.name + path.name
        if path.name.startswith(("tmp_", ".tmp-")):
            workspace.remove(path, "left by an interrupted transfer")
        elif git.is_id(name) and _hash_of_loose(path, git.hash_name) != name:
            workspace.remove(path, "a corrupt object")
    for stem in sorted({path.stem for path in objects.glob("pack/*") if path.suffix in (".pack", ".idx")}):
        _mend_pack(workspace, git, objects / "pack" / f"{stem}.pack")
    if not all(
        checksum_holds(path, git.hash_name) for path in _caches(git) if path.name != "commit-graph-chain"
    ):
        drop_caches(workspace, git)
    lenders = read(objects / "info/alternates").splitlines()
    present = [line for line in lenders if line.startswith(("#", '"')) or (objects / line).is_dir()]
    if present != lenders:
        git.write("objects/info/alternates", present)
        workspace.tell("rewrote", objects / "info/alternates", "it borrowed from a repository that is gone")


def drop_caches(workspace: Workspace, git: Git) -> None:
    for path in _caches(git):
        workspace.remove(path, "a cache that no longer fits the objects")


def checksum_holds(path: Path, hash_name: str) -> bool:
    """Packs, their indexes, the caches and the index all end in the hash of what comes before."""
    digest = hashlib.new(hash_name, usedforsecurity=False)
    if not path.is_file():
        return False
    left = path.stat().st_size - digest.digest_size
    with path.open("rb") as file:
        while left > 0 and (data := file.read(min(left, _CHUNK))):
            digest.update(data)
            left -= len(data)
        return file.read() == digest.digest()


def _caches(git: Git) -> list[Path]:
    patterns = ("info/commit-graph", "info/commit-graphs/*", "pack/multi-pack-index")
    return [path for pattern in patterns for path in (git.folder / "objects").glob(pattern)]


def _mend_pack(workspace: Workspace, git: Git, pack: Path) -> None:
    index = pack.with_suffix(".idx")
    if checksum_holds(pack, git.hash_name):
        if not checksum_holds(index, git.hash_name):
            index.unlink(missing_ok=True)
            git.run("index-pack", str(pack))
            workspace.tell("rebuilt", index, "it was missing or damaged")
        return
    for part in sorted(path for path in pack.parent.iterdir() if path.stem == pack.stem):
        workspace.remove(part, "part of a damaged pack")
    drop_caches(workspace, git)


def _hash_of_loose(path: Path, hash_name: str) -> str | None:
    digest, inflater = hashlib.new(hash_name, usedforsecurity=False), zlib.decompressobj()
    with path.open("rb") as file:
        try:
            while not inflater.eof and (data := inflater.unconsumed_tail or file.read(_CHUNK)):
                digest.update(inflater.decompress(data, _CHUNK))
            digest.update(inflater.flush())
        except zlib.error:
            return None
        whole = inflater.eof and not inflater.unused_data and not file.read(1)
    return digest.hexdigest() if whole else None
