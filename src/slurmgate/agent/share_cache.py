"""Has this host forget what it has cached of a share. It is also sent to login hosts, on its own."""

import contextlib
import os
import stat


def find_again(path: str) -> None:
    """A name that was looked for too early stays absent, until its folder is seen to have changed."""
    folder = os.path.dirname(path)
    if folder != path and not os.path.lexists(path):
        find_again(folder)
        renew(folder)


def renew(path: str) -> None:
    """Opening a file renews its size on most mounts. The reply to a change does so on the others."""
    with contextlib.suppress(OSError):
        if not os.path.lexists(path):
            os.link(os.path.dirname(path), path)  # It always fails, but has the server asked for the name.
    with contextlib.suppress(OSError):
        facts = os.lstat(path)
        if stat.S_ISREG(facts.st_mode) or stat.S_ISDIR(facts.st_mode):
            os.close(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK))
            if facts.st_uid == os.geteuid():
                os.lchown(path, facts.st_uid, -1)
