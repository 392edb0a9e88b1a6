"""The image cache, which any number of jobs may fill at once, and be killed while they do.

sha256-DIGEST-ARCH.sif      an image, named only once it is whole (.sqsh for pyxis)
unpinned/HASH-ARCH.sif      one whose digest could not be had: it serves one run, for an hour
tries/HASH.sif              a try's link to the image that it uses
partial/, locks/            imports under way
"""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import shutil
import signal
import struct
import sys
import tempfile
import time
from collections.abc import Iterator

from .. import disk
from .importers import IMPORTERS, ImageError, Importer
from .registry import Credentials
from .runtimes import PASSWORD_VARIABLE, RUNTIMES, USER_VARIABLE, short_hash

_DAY_S = 24 * 3600
UNPINNED_FRESH_S = 3600
# Longer than any job lives, or for `partial` any import takes.
_KEPT_S = {"tries": 30 * _DAY_S, "unpinned": 30 * _DAY_S, "partial": _DAY_S}
_LOCK_POLL_S = 0.2
_LOCK_NOTICE_S = 60
_STALE_S = 65  # NFS remembers a name for up to a minute, by default


def main(argv: list[str]) -> int:
    """`image check PATH`, or `image fetch RUNTIME IMAGE CACHE LINK RUN`."""
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))  # so that cleanup runs
    try:
        if argv[0] == "check":
            check_file(argv[1])
        else:
            runtime, image, cache, link, run = argv[1:]
            user, password = os.environ.get(USER_VARIABLE), os.environ.get(PASSWORD_VARIABLE)
            importer = IMPORTERS[runtime](image, Credentials(user, password) if user and password else None)
            _point(link, fetch(importer, cache, RUNTIMES[runtime].suffix, run))
    except (ImageError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 0


def check_file(path: str) -> None:
    """An image of the user's own may be of any kind that the runtime reads, a folder too."""
    if not os.path.exists(path):
        raise ImageError(f"could not open image {path}: it does not exist on {os.uname().nodename}")
    if os.path.isfile(path):
        size = os.path.getsize(path)
        if size < (_declared_size(path) or 1):
            raise ImageError(f"could not open image {path}: it is cut off after {size} bytes")


def fetch(importer: Importer, cache: str, suffix: str, run: str) -> str:
    """The path of the image in the cache, imported first if need be."""
    for folder in ("locks", *_KEPT_S):
        os.makedirs(os.path.join(cache, folder), exist_ok=True)
    digest = importer.pin()
    name = digest.replace(":", "-") if digest else os.path.join("unpinned", short_hash(importer.image, run))
    path = os.path.join(cache, f"{name}-{os.uname().machine}{suffix}")
    print(f"image {importer.image}: {digest or 'no digest, so it is imported anew for each run'}", flush=True)
    if not _usable(path, cache, pinned=bool(digest)):
        with _lock(os.path.join(cache, "locks", os.path.basename(path))):
            if not _usable(path, cache, pinned=bool(digest)):
                _sweep(cache)
                _import(importer, path, cache, pinned=bool(digest))
                print(f"imported as {path}", flush=True)
                return path
    if digest:
        with contextlib.suppress(OSError):  # it may be another user's
            os.utime(path)  # so that whoever prunes the cache can tell what is in use
    print(f"reusing {path}", flush=True)
    return path


def is_whole(path: str) -> bool:
    try:
        declared = _declared_size(path)
        return bool(declared and os.path.getsize(path) >= declared)
    except OSError:
        return False


def _declared_size(path: str) -> int | None:
    """How long a SquashFS or SIF file says it is."""
    with open(path, "rb") as file:
        header = file.read(128).ljust(128, b"\xff")
    if header.startswith(b"hsqs"):
        return int(struct.unpack_from("<Q", header, 40)[0])
    if header.startswith(b"SIF_MAGIC", 32):
        return int(sum(struct.unpack_from("<QQ", header, 112)))  # the data's offset and size
    return None


def _usable(path: str, cache: str, *, pinned: bool) -> bool:
    if not (_is_there(path) and is_whole(path)):
        return False
    return pinned or _disk_time(cache) - os.path.getmtime(path) < UNPINNED_FRESH_S


def _is_there(path: str) -> bool:
    """By the folder's listing. A node that asked for a missing name would go on missing it for a while."""
    folder, name = os.path.split(path)
    with contextlib.suppress(OSError):  # it may be another user's
        os.utime(folder)  # a change of its own makes an NFS client drop its copy of the listing
    give_up_at = time.monotonic() + _STALE_S
    while name in disk.names(folder):
        try:
            os.close(os.open(path, os.O_RDONLY))
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ESTALE) or os.path.islink(path):
                return False
            if time.monotonic() >= give_up_at:
                raise ImageError(f"the image cache lists {path}, but cannot open it: {error}") from None
            time.sleep(_LOCK_POLL_S)
        else:
            return True
    return False


def _disk_time(cache: str) -> float:
    """Now, by the clock that stamps the cache's files, which need not be this node's."""
    with tempfile.TemporaryFile(dir=os.path.join(cache, "partial")) as file:
        return os.fstat(file.fileno()).st_mtime


def _import(importer: Importer, path: str, cache: str, *, pinned: bool) -> None:
    name, partial = os.path.basename(path), os.path.join(cache, "partial")
    prefix = f"{name}-{short_hash(os.uname().nodename)}-"
    for leftover in os.listdir(partial):
        # Only this node's: some file systems' locks do not reach from one node to another.
        if leftover.startswith(prefix):
            shutil.rmtree(os.path.join(partial, leftover), ignore_errors=True)
    folder = tempfile.mkdtemp(dir=partial, prefix=prefix)
    try:
        fresh = os.path.join(folder, name)
        importer.write(fresh)
        if not is_whole(fresh):
            raise ImageError(f"the import of {importer.image} left an invalid squashfs or SIF file")
        with open(fresh, "rb") as file:
            os.fsync(file.fileno())
        # Without locks another job may have been quicker, and its nodes may be reading that file.
        if not _usable(path, cache, pinned=pinned):
            os.replace(fresh, path)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def _lock(path: str) -> Iterator[None]:
    """The kernel frees it when its holder dies. It only saves work: the rename is what keeps images whole."""
    with contextlib.ExitStack() as stack:
        notice_at = time.monotonic()
        try:
            file = stack.enter_context(open(path, "ab"))
            while not _try_lock(file.fileno()):
                if time.monotonic() >= notice_at:  # again and again, lest the job count as stalled
                    print("waiting for another job that imports this image", flush=True)
                    notice_at += _LOCK_NOTICE_S
                time.sleep(_LOCK_POLL_S)
        except OSError:
            print("the cache cannot be locked, so other jobs may import this image too", flush=True)
        yield


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _point(link: str, path: str) -> None:
    disk.remove(link)
    os.symlink(os.path.relpath(path, os.path.dirname(link)), link)


def _sweep(cache: str) -> None:
    now = _disk_time(cache)
    for folder, kept_s in _KEPT_S.items():
        for entry in list(os.scandir(os.path.join(cache, folder))):
            with contextlib.suppress(OSError):  # another job was quicker, or it is another user's
                if now - entry.stat(follow_symlinks=False).st_mtime < kept_s:
                    continue
                if entry.is_dir(follow_symlinks=False):
                    shutil.rmtree(entry.path)
                else:
                    os.unlink(entry.path)
