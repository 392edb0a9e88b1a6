"""Names that a CI artifact takes, and a note of the names that files had, for the suite's globs."""

import json
import posixpath
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache
from pathlib import Path

from slurmgate.files import write_json
from slurmgate.metrics.reading.outputs import ALIASES_NAME, ALIASES_VERSION, UNLISTED, read_aliases

_UNFIT = re.compile(r'^\.|["*:<>?\\|\x00-\x1f\x7f\ud800-\udfff]')
_MOST_BEHIND_LINKS = 100_000  # names that lead through more than one link


@lru_cache(1024)
def fit_name(path: str) -> str:
    """A relative path that stays below its folder, whatever it was."""
    return "/".join(_UNFIT.sub("_", part) or "_" for part in path.split("/"))


def new_names(names: Iterable[str], taken: Collection[str] = ()) -> dict[str, str]:
    """For those that are unfit. The others keep their place."""
    fitted = {name: fit_name(name) for name in names}
    if not (unfit := sorted(name for name in fitted if fitted[name] != name)):
        return {}
    used, counts, renamed = {*taken, *fitted}, Counter[str](), {}
    for name in unfit:
        stem, suffix = posixpath.splitext(candidate := fitted[name])
        while candidate in used:
            counts[fitted[name]] += 1
            candidate = f"{stem}-{counts[fitted[name]] + 1}{suffix}"
        used.add(candidate)
        renamed[name] = candidate
    return renamed


def note_aliases(
    folder: Path, files: Collection[str], renamed: Mapping[str, str], links: Mapping[str, str | None]
) -> None:
    """`links` gives each link's target in the folder. What has none is noted as itself."""
    lost = [link for link, target in links.items() if target is None]
    aliases = {**renamed, **{link: link for link in lost}}
    aliases |= {name: renamed.get(file, file) for name, file in _through_links(files, links).items()}
    if aliases:  # An earlier look may have renamed some already.
        content = {"schema_version": ALIASES_VERSION, "files": read_aliases(folder) | aliases}
        if first_names := read_first_names(folder) | {file: name for name, file in renamed.items()}:
            content["first_names"] = first_names
        write_json(folder / ALIASES_NAME, content)


def _through_links(files: Collection[str], links: Mapping[str, str | None]) -> dict[str, str]:
    """Each name that leads through links, with its file. No name takes a link twice, which ends loops."""
    entries, found, room = sorted({*files, *links}), {}, _MOST_BEHIND_LINKS
    for first in filter(links.get, links):
        ways: list[tuple[str, tuple[str, ...]]] = [(first, (first,))]
        while ways:
            name, taken = ways.pop()
            target = str(links[taken[-1]])
            # "0" is the character after the slash.
            below = entries[bisect_left(entries, f"{target}/") : bisect_left(entries, f"{target}0")]
            if len(taken) > 1 and (room := room - (len(below) or 1)) < 0:
                found[f"{first}/"] = UNLISTED
                break
            if not below:  # A link to nothing is noted too, so that reading it fails.
                found[name] = target
            for one in below:
                if not links.get(one):
                    found[name + one.removeprefix(target)] = one
                elif one not in taken:
                    ways.append((name + one.removeprefix(target), (*taken, one)))
    return found


def read_first_names(folder: Path) -> dict[str, str]:
    """Of the files that were renamed. One that a link leads to has an alias too, but keeps its name."""
    try:
        return dict(json.loads((folder / ALIASES_NAME).read_bytes()).get("first_names", {}))
    except FileNotFoundError:
        return {}
