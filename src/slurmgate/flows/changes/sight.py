"""All that each shard's workload can see today, and how that differs from what an earlier one saw."""

import os
import re
import stat
import time
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from functools import cache
from operator import attrgetter
from pathlib import Path

from slurmgate.agent.failures import some
from slurmgate.agent.secrets.secrecy import Secrecy, ends_like_a_secret
from slurmgate.flows.changes.contents import KEY_VARIABLE, KEYED, Contents
from slurmgate.flows.changes.definition import SEEN_PARTS, Definitions, digest
from slurmgate.flows.changes.dependencies import Dependencies, Finder
from slurmgate.flows.changes.globs import files_of, is_outside
from slurmgate.flows.changes.seen import SEEN_VERSION, Seen, SeenShard, renamed
from slurmgate.flows.inputs import (
    IGNORE_VARIABLE,
    Inputs,
    describes_the_caller,
    is_blank,
    is_of_the_shell,
    size_and_time,
)
from slurmgate.flows.visible_files import LOG, MAX_FILES, is_program
from slurmgate.model.assignment import Assignment
from slurmgate.model.config import Pool
from slurmgate.model.manifest import PlannedShard
from slurmgate.model.record import timestamp
from slurmgate.outdir.hidden_names import HiddenNames

# They differ between any two runs, or any two machines.
_OF_THE_RUN = re.compile(
    r"CI_(COMMIT|PIPELINE|(OPEN_)?MERGE|EXTERNAL_PULL|UPSTREAM|ENVIRONMENT|REGISTRY|DEPENDENCY_PROXY|PAGES)_\w+"
    r"|BUILD_(NUMBER|ID|TAG|URL|DISPLAY_NAME)|JOB_(\w+_)?(NAME|URL)|RUN_\w*URL|(CHANGE|BRANCH)_\w+"
    r"|GIT_(COMMIT|PREVIOUS_\w+|(LOCAL_)?BRANCH)|SYSTEMD_EXEC_PID|HOME|USER|LOGNAME|MAIL|SHELL"
)
_CHOOSES_THE_CLUSTER = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS")
_STAMP = attrgetter("st_size", "st_mtime_ns", "st_mode")
_TOGETHER = "all"  # in a list of variables: one digest of them all, which needs no key
_VARIABLES, _SECRETS, _UNSTAGED = "variables", "secrets", "unstaged"
_FEWER_FILES = f"give it `inputs`, or list a folder of data in ${IGNORE_VARIABLE}"
_OTHER_KEY = f"under another key (see ${KEY_VARIABLE})"


class _Unsure(str):
    """Says why something cannot be compared, rather than that it differs."""


class Sight:
    """Today's. It must be taken before any job starts."""

    def __init__(self, finder: Finder, inputs: Inputs, secrecy: Secrecy, key: str, run_id: str) -> None:
        """`key` is --key."""
        self._finder, self._inputs, self._secrecy, self._key = finder, inputs, secrecy, key
        self._contents = Contents(finder.folder, inputs.environ, inputs.digest)
        self._definitions = Definitions()
        self._positions: dict[Hashable, int] = {}
        self._alike: dict[Hashable, dict[str, int]] = {}  # Most shards see the same lists.
        self._needs: dict[str, Dependencies] = {}
        self._own = {os.path.relpath(path, finder.folder) for path in finder.leave_out} | {
            *inputs.own_streams()
        }
        self._differing: dict[tuple[int, str, int, int], list[tuple[str, str]]] = {}
        self._staged: dict[str | None, set[str]] = {}  # by the rules
        self._compared: dict[int, tuple[Seen, Seen]] = {}  # as stored, lest another get its id, and revealed
        self._names = HiddenNames(
            inputs.masker,
            lambda name: self._contents.keyed(os.fsdecode(name)),
            lambda: (name for names in self.seen["lists"] for name in names),
        )
        self.too_many: set[int] = set()  # the lists that were cut at MAX_FILES
        self.seen = Seen(
            schema_version=SEEN_VERSION,
            run_id=run_id,
            began_at=timestamp(time.time()),
            key=self._contents.key,
            shards={},
            lists=[],
            ended=False,
            outputs=[],
            made={},
            unsteady=[],
        )

    def add(self, shard: PlannedShard, assignment: Assignment, needed: Collection[str]) -> None:
        pool = assignment.config["pool"]
        needs = self._needs[shard["id"]] = self._finder.of(shard, assignment)
        secrets = assignment.inherited | assignment.secret_env
        inherited = None if pool["ssh"] else needs.variables
        named = needs.named, needs.mentioned, needs.sources, bool(pool["ssh"])
        lists = {
            f"inputs {glob}": self._list(("inputs", glob), self._matching, glob) for glob in needs.globs
        } or {"given": self._list(_staging(pool), self._given, pool)}
        lists |= {f"named {one}": self._list(("inputs", one), self._matching, one) for one in needs.wildcards}
        if needs.globs:  # In one list, which is there before a job has made any of them.
            lists["folders"] = self._list(("folders", needs.folders), self._within, needs.folders)
        lists["named"] = self._list(named, self._named, *named)
        if needs.globs and (rules := _staging(pool)):
            own = tuple(lists.values())
            lists[_UNSTAGED] = self._list((_UNSTAGED, rules, own), self._unstaged, pool, own)
        lists[_VARIABLES] = self._list((_VARIABLES, inherited), self._variables, inherited)
        lists[_SECRETS] = self._list(
            (_SECRETS, inherited, *secrets.items()), self._secrets, secrets, inherited
        )
        parts = self._definitions.seen(assignment)
        machine = os.uname().nodename if pool["scheduler"] == "local" else None
        parts |= {
            "machine": _short(machine),
            "key": _short(self._key),
            "needs": _short(" ".join(sorted(needed))),
        }
        self.seen["shards"][shard["id"]] = SeenShard(
            parts=parts, lists=self._alike.setdefault((*lists.items(),), lists)
        )

    def hidden(self, seen: Seen) -> Seen:
        """As it may be stored."""
        return renamed(seen, self._names.hide)

    def revealed(self, then: Seen) -> Seen:
        """Ask once every shard has been added."""
        if id(then) not in self._compared:
            self._compared[id(then)] = then, renamed(then, self._names.reveal)
        return self._compared[id(then)][1]

    def difference(self, shard: str, then: Seen) -> str | None:
        """What the shard's workload may see otherwise than it did then."""
        return some(self._differences(shard, then), 3) or None

    def is_other_work(self, shard: str, then: Seen) -> bool:
        """Whether something is known to differ."""
        return not all(isinstance(text, _Unsure) for text in self._differences(shard, then))

    def _differences(self, shard: str, then: Seen) -> list[str]:
        old, new = then["shards"][shard], self.seen["shards"][shard]
        others = {"machine": "the machine of its local pool", "key": "--key", "needs": "what it needs"}
        for part, name in (SEEN_PARTS | others).items():
            if old["parts"].get(part) != new["parts"][part]:
                return [f"{name} differs"]
        if old["lists"].keys() != new["lists"].keys():
            return ["its `inputs` differ"]
        if not self.too_many.isdisjoint(new["lists"].values()):
            return [f"it can see {MAX_FILES:,} files or more, too many to compare; {_FEWER_FILES}"]
        then = self.revealed(then)
        needs, found = self._needs[shard], dict[str, str]()
        written = needs.written.difference(needs.globs)
        for kind, at in new["lists"].items():
            if (key := (id(then), kind, old["lists"][kind], at)) not in self._differing:
                lists = then["lists"][old["lists"][kind]], self.seen["lists"][at]
                self._differing[key] = list(
                    self._compare_variables(then, *lists)
                    if kind in (_VARIABLES, _SECRETS)
                    else self._compare_files(then, *lists, kind)
                )
            for name, text in self._differing[key]:
                is_told = name in found and not isinstance(found[name], _Unsure)
                if not is_told and (name not in written or self._contents.is_tracked(name)):
                    found[name] = text
        return list(found.values())

    def reads_alike(self, shard: str, then: Seen) -> bool:
        """Whether its metrics are read as they were then."""
        return then["shards"][shard]["parts"].get("sources") == self.seen["shards"][shard]["parts"]["sources"]

    def end(self, seen: Seen, outputs: Iterable[str], made: Mapping[str, str]) -> None:
        """Notes what has changed meanwhile. `outputs` and `made` are what the call has found of that."""
        before, finder = self._contents.facts, self._finder
        paths = {path for path in finder.looked_for if is_outside(path) and not finder.is_ignored(path)}
        absent = {path for path in paths if not finder.looked_for[path]}
        named = {path for needs in set(self._needs.values()) for path in needs.named}
        appeared = finder.visible.listing(set(), absent | (paths & named), set(), set()).files
        seen["made"] |= {name: size_and_time(appeared[name]) for name in appeared.keys() - before.keys()}
        seen["made"] |= made
        logs, unsteady = {*seen["outputs"], *outputs}, set(seen["unsteady"])
        for name, then in before.items():
            now = _facts(name if name[0] == "/" else f"{finder.folder}/{name}")
            if now and _STAMP(now) == _STAMP(then):
                continue
            is_data = now and is_outside(name) and name not in named and not is_program(name, now)
            if is_data and self._contents.has_only_grown(name):
                logs.add(name)
            elif self._contents.is_tracked(name) or (name not in made and name not in logs):
                unsteady.add(name)
        seen.update({"outputs": sorted(logs), "unsteady": sorted(unsteady), "ended": True})

    def _compare_files(
        self, then: Seen, old: dict[str, str], new: dict[str, str], kind: str
    ) -> Iterator[tuple[str, str]]:
        contents, outputs, unsteady = self._contents, set(then["outputs"]), set(then["unsteady"])
        if is_asked_for := kind.startswith("inputs "):
            outputs.discard(kind.removeprefix("inputs "))  # What it gives by its very name is no mere log.
        for name in sorted(old.keys() | new.keys()):
            if name in unsteady and name in old:
                yield name, _Unsure(f"{name} changed while that run went on")
            elif old.get(name) == new.get(name) or self._is_no_change(
                name, old, new, outputs, then, is_asked_for
            ):
                continue
            elif kind == _UNSTAGED:
                yield name, f"{name} {'is no longer' if name in new else 'was not'} staged"
            elif name not in new:
                yield name, f"{name} is gone"
            elif name not in old:
                yield name, f"{name} is new"
            elif str(old[name]).startswith(KEYED) and then["key"] != contents.key:
                yield name, _Unsure(f"{name}, which git does not keep, cannot be compared {_OTHER_KEY}")
            else:
                yield name, f"{name} has changed"

    def _is_no_change(
        self,
        name: str,
        old: dict[str, str],
        new: dict[str, str],
        outputs: set[str],
        then: Seen,
        is_asked_for: bool,
    ) -> bool:
        """Anyone may have made a file meanwhile, so it is not excused where `inputs` asks for it."""
        contents = self._contents
        if self._finder.is_ignored(name) or (
            name in old and name in new and contents.is_still(name, old[name])
        ):
            return True
        if contents.is_tracked(name):
            return False
        if name in new and is_program(name, contents.facts[name]):
            return False
        now = size_and_time(contents.facts[name]) if name in new else None
        is_as_made = name in then["made"] and (now == then["made"][name] or is_blank(now))
        return name in outputs or (is_as_made and not is_asked_for)

    def _compare_variables(
        self, then: Seen, old: dict[str, str], new: dict[str, str]
    ) -> Iterator[tuple[str, str]]:
        names = sorted((old.keys() | new.keys()) - {_TOGETHER})
        if then["key"] == self._contents.key:
            differing = [name for name in names if old.get(name) != new.get(name)]
        elif not (differing := [name for name in names if (name in old) != (name in new)]):
            if _TOGETHER not in new:
                for name in names:
                    yield name, _Unsure(f"the secret {name} cannot be compared {_OTHER_KEY}")
            elif old.get(_TOGETHER) != new[_TOGETHER]:
                yield _TOGETHER, f"a variable that it inherits differs; which one cannot be told {_OTHER_KEY}"
        yield from ((name, f"{name} differs") for name in differing)

    def _list(self, key: Hashable, make: Callable[..., dict[str, str]], *arguments: object) -> int:
        if key not in self._positions:
            self._positions[key] = len(self.seen["lists"])
            self.seen["lists"].append(make(*arguments))
        return self._positions[key]

    def _given(self, pool: Pool) -> dict[str, str]:
        if _staging(pool):
            return self._files(self._staged_by(pool))
        listing, project = self._inputs.listing, self._finder.visible.project
        above = len(self._finder.folder.relative_to(project).parts)
        files = {
            name: facts
            for name, facts in listing.files.items()
            if not name.startswith(("/", "../" * (above + 1))) and not stat.S_ISDIR(facts.st_mode)
        }
        return self._files(files, files, listing.whole)

    def _staged_by(self, pool: Pool) -> set[str]:
        if (rules := _staging(pool)) not in self._staged:
            self._staged[rules] = self._finder.visible.staged(pool["stage"])
        return self._staged[rules]

    def _unstaged(self, pool: Pool, lists: Iterable[int]) -> dict[str, str]:
        """The files of those lists that are here, and that the job does not get."""
        staged, top = self._staged_by(pool), os.path.realpath(self._finder.folder)

        def arrives(name: str) -> bool:
            """Behind a link, it takes both the link and what that leads to."""
            if name not in staged and staged.isdisjoint(map(str, Path(name).parents)):
                return False
            real = os.path.relpath(os.path.realpath(f"{top}/{name}"), top)
            return real in staged or is_outside(real)

        names = {name for at in lists for name in self.seen["lists"][at] if not is_outside(name)}
        return {name: "" for name in sorted(names) if not arrives(name)}

    def _matching(self, glob: str) -> dict[str, str]:
        return self._files(files_of(glob, self._finder.folder, self._finder.visible.skips), by_name=glob)

    def _within(self, folders: tuple[str, ...]) -> dict[str, str]:
        top, skips = self._finder.folder, self._finder.visible.skips
        places = {name: Path(os.path.normpath(top / name)) for name in folders}
        return self._files(
            f"{name}/{file}"
            for name, path in places.items()
            if not skips(path)
            for file in files_of("**", path, skips)
        )

    def _files(
        self,
        names: Iterable[str],
        known: Mapping[str, os.stat_result] = {},
        is_whole: bool = True,
        by_name: str = "",
    ) -> dict[str, str]:
        files = {}
        for count, name in enumerate(names, 1):
            if count >= MAX_FILES:
                is_whole = False
                break
            facts = known.get(name) or _facts(os.path.join(self._finder.folder, name))
            if facts and self._counts(name, name == by_name or bool(facts.st_mode & 0o100)):
                files[name] = facts
        if not is_whole:
            self.too_many.add(len(self.seen["lists"]))
            return {}
        return self._contents.of(files)

    def _counts(self, name: str, is_no_log: bool) -> bool:
        finder = self._finder
        if name in finder.sources or name in self._own or finder.is_ignored(name):
            return False
        return is_no_log or not LOG.fullmatch(name) or self._contents.is_tracked(name)

    def _named(
        self, named: frozenset[str], mentioned: frozenset[str], sources: frozenset[str], is_remote: bool
    ) -> dict[str, str]:
        finder = self._finder
        files = {name for name in mentioned if os.path.isfile(finder.folder / name)}
        whole, by_programs = (
            {name for name in names if not (is_remote and is_outside(name))}
            for names in (named | files | sources, mentioned - files)
        )
        found = finder.visible.listing(set(), whole, set(), by_programs).files
        return self._contents.of(
            {
                name: facts
                for name, facts in found.items()
                if not stat.S_ISDIR(facts.st_mode) and name not in self._own and not finder.is_ignored(name)
            }
        )

    def _inherited(self, named: frozenset[str] | None) -> dict[str, str]:
        if named is None:
            return {}
        return {
            name: value
            for name, value in self._inputs.environ.items()
            if name not in self._secrecy.variables
            and not is_of_the_shell(name)
            and not self._finder.is_ignored(name)
            if name in named
            or name in _CHOOSES_THE_CLUSTER
            or not (describes_the_caller(name) or _OF_THE_RUN.fullmatch(name))
        }

    def _variables(self, named: frozenset[str] | None) -> dict[str, str]:
        """A path into the checkout, as of a virtual environment, is the same in another checkout."""
        project = str(self._finder.visible.project)
        own = re.compile(rf"(?<![^:]){re.escape(project)}(?![^/:])")
        values = {
            f"${name}": own.sub("\0", value)
            for name, value in self._inherited(named).items()
            if not ends_like_a_secret(name)
        }
        keyed = {name: self._contents.keyed(f"{name}={value}") for name, value in values.items()}
        return keyed | {_TOGETHER: digest(values)}

    def _secrets(self, given: dict[str, str], named: frozenset[str] | None) -> dict[str, str]:
        """With what is too short to be masked, and may be a password all the same."""
        weak = {name: value for name, value in self._inherited(named).items() if ends_like_a_secret(name)}
        return {
            f"${name}": self._contents.keyed(f"{name}={value}")
            for name, value in (weak | given).items()
            if not self._finder.is_ignored(name)
        }


@cache
def _short(text: str | None) -> str:
    return digest(text)[:12] if text else ""


def _staging(pool: Pool) -> str | None:
    return repr(pool["stage"]) if pool["ssh"] or pool["workdir"] else None


def _facts(path: str) -> os.stat_result | None:
    """Of a file, through any link; a link to no file is itself."""
    try:
        facts = os.lstat(path)
        if stat.S_ISLNK(facts.st_mode):
            return os.stat(path) if os.path.isfile(path) else facts
    except (OSError, ValueError):
        return None
    return facts if stat.S_ISREG(facts.st_mode) else None
