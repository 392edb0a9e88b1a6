"""One digest of a shard's collected files, by which a later run knows that a copy of them is whole."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

_MOST_READ = 8 * 2**20  # from each end of a file


def of_tries(artifacts: Iterable[str]) -> list[str]:
    """The other files beside a record are made from these."""
    return sorted(name for name in artifacts if name.startswith("try-"))


def evidence_digest(folder: Path, artifacts: Iterable[str]) -> str:
    digest = hashlib.sha256()
    for name in of_tries(artifacts):
        descriptor = os.open(f"{folder}/{name}", os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
        try:
            size = os.fstat(descriptor).st_size
            digest.update(b"%s\0%d\0" % (os.fsencode(name), size))
            digest.update(os.read(descriptor, min(size, _MOST_READ)))
            if size > _MOST_READ:
                digest.update(os.pread(descriptor, _MOST_READ, max(_MOST_READ, size - _MOST_READ)))
        finally:
            os.close(descriptor)
    return digest.hexdigest()[:32]
