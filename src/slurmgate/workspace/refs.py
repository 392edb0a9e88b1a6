"""Drops refs that lead to unreadable objects, and gives HEAD a commit that can be checked out."""

import re

from slurmgate.workspace.folder import BeyondRepairError, Workspace, files_below, read
from slurmgate.workspace.git import Git
from slurmgate.workspace.objects import drop_caches

_SYMBOLIC = re.compile(r"ref: (refs/(?!.*\.\.)[^\x00-\x20~^:?*\[\\]*[^\x00-\x20~^:?*\[\\/.])")
_RECENT_HEADS = 20


def mend_refs(workspace: Workspace, git: Git) -> str | None:
    """Returns the commit at HEAD, or None in a repository that has not checked one out yet."""
    _mend_shallow(workspace, git)
    packed = _mend_packed(workspace, git)
    loose = {
        str(path.relative_to(git.folder)): read(path).strip() for path in files_below(git.folder / "refs")
    }
    head = read(git.folder / "HEAD").strip()
    bad = git.incomplete(filter(git.is_id, (*packed.values(), *loose.values(), head)))
    healthy = {name: value for name, value in packed.items() if value not in bad}
    if healthy != packed:
        _write_packed(git, healthy)
        for name in sorted(packed.keys() - healthy.keys()):
            workspace.tell("dropped", git.folder / name, "a packed ref to unreadable objects")
    healthy |= {name: value for name, value in loose.items() if git.is_id(value) and value not in bad}
    for name, value in loose.items():
        if healthy.get(name) != value and _target(value) not in healthy:
            workspace.remove(git.folder / name, "a ref to unreadable objects")
    lost = (packed.keys() | loose.keys()) - healthy.keys()
    commit = _mend_head(workspace, git, head, healthy, bad, lost)
    if bad:
        drop_caches(workspace, git)
        for name in ("logs", "ORIG_HEAD", "FETCH_HEAD"):
            workspace.remove(git.folder / name, "it may name objects that are gone")
    return commit


def _target(value: str) -> str | None:
    match = _SYMBOLIC.fullmatch(value)
    return match[1] if match else None


def _mend_head(
    workspace: Workspace, git: Git, head: str, healthy: dict[str, str], bad: set[str], lost: set[str]
) -> str | None:
    if git.is_id(head) and head not in bad:
        return head
    if (branch := _target(head)) and branch in healthy:
        return healthy[branch]
    history = [line.split(" ")[1] for line in read(git.folder / "logs/HEAD").splitlines() if " " in line]
    if branch and branch not in lost and not history and not (git.folder / "index").exists():
        return None
    tips = [value for name, value in sorted(healthy.items()) if not name.startswith("refs/tags/")]
    for candidate in (*reversed(history[-_RECENT_HEADS:]), *tips, *healthy.values()):
        if not git.is_id(candidate) or git.incomplete([candidate]):
            continue
        if commit := git.resolve(f"{candidate}^{{commit}}"):
            branches = [
                name for name in healthy if name.startswith("refs/heads/") and healthy[name] == commit
            ]
            value = f"ref: {branches[0]}" if len(branches) == 1 else commit
            if (git.folder / "HEAD").is_dir():
                workspace.remove(git.folder / "HEAD", "it is a folder")
            git.write("HEAD", [value])
            workspace.tell("rewrote", git.folder / "HEAD", f"it led to no readable commit; now {value}")
            return commit
    if branch and not lost and not history:
        return None
    raise BeyondRepairError("no readable commit is left")


def _mend_shallow(workspace: Workspace, git: Git) -> None:
    path = git.folder / "shallow"
    lines = read(path).splitlines()
    valid = [line for line in lines if git.is_id(line)]
    if valid != lines:
        git.write("shallow", valid)
        workspace.tell("rewrote", path, "it had damaged lines")


def _mend_packed(workspace: Workspace, git: Git) -> dict[str, str]:
    text = read(git.folder / "packed-refs")
    *lines, unfinished = text.split("\n")
    refs, damaged = {}, bool(unfinished)
    for number, line in enumerate(lines):
        value, _, name = line.partition(" ")
        if git.is_id(value) and _target(f"ref: {name}"):
            refs[name] = value
        elif not (number == 0 and line.startswith("# pack-refs with:")):
            damaged |= not (refs and line.startswith("^") and git.is_id(line[1:]))
    if damaged:
        _write_packed(git, refs)
        workspace.tell("rewrote", git.folder / "packed-refs", "it had damaged lines")
    return refs


def _write_packed(git: Git, refs: dict[str, str]) -> None:
    # With no header, git assumes neither order nor peeled tags.
    git.write("packed-refs", (f"{value} {name}" for name, value in refs.items()))
