"""Loads a suite, or reports everything that is wrong with it."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from slurmgate.errors import InputError
from slurmgate.suite import rules
from slurmgate.suite.document import Node, Table, Text, parse_yaml
from slurmgate.suite.fields import Reading, Section
from slurmgate.suite.problems import Place, Problems, quote, suggest
from slurmgate.suite.sections import Header, Job, Pool
from slurmgate.suite.setting import Setting
from slurmgate.suite.text import read_text

MAX_FILE_BYTES = 2**20
MAX_NAME_LENGTH = 100
BUILT_IN_POOLS = ("local", "slurm")

S = TypeVar("S", bound=Section)


@dataclass(frozen=True)
class Suite:
    name: str
    path: Path  # as it was given
    folder: Path  # absolute
    digest: str  # of the suite and its pools; the manifest's also covers the testlists that were read
    pools_file: Path | None  # given in place of the suite's own
    header: Header
    pools: dict[str, Pool]  # those that are defined
    jobs: dict[str, Job]
    job_templates: dict[str, list[Setting[Any]]]  # each job's values that hold a variable
    pool_templates: dict[str, list[Setting[Any]]]

    def templates(self, job: str, pool: str) -> list[Setting[Any]]:
        return [*self.job_templates[job], *self.pool_templates.get(pool, ())]

    @property
    def secret_names(self) -> frozenset[str]:
        """The variables that any job or pool declares to be secret."""
        names = [name for job in self.jobs.values() for name in job.secrets]
        for pool in self.pools.values():
            if pool.container and pool.container.registry:
                names.append(pool.container.registry.password)
        return frozenset(map(str, names))

    @property
    def not_secrets(self) -> frozenset[str]:
        return frozenset(map(str, self.header.not_secrets))


def load_suite(path: Path, pools_file: Path | None = None) -> Suite:
    if not path.exists():
        raise InputError(f"{path}: there is no such suite; name one, or write one with `slurmgate init`")
    return _Loader().load(path, pools_file)


def load_pools(path: Path | None) -> Suite:
    """A suite without jobs, for the commands that need only a pool."""
    return _Loader().load_pools(path)


class _Loader:
    def __init__(self) -> None:
        self._problems = Problems()
        self._digest = hashlib.sha256()
        self._job_templates: dict[str, list[Setting[Any]]] = {}
        self._pool_templates: dict[str, list[Setting[Any]]] = {}

    def load(self, path: Path, pools_file: Path | None) -> Suite:
        root = self._document(path)
        if not isinstance(root, Table):
            raise InputError(f"{root.place}: a suite is a mapping with `jobs`, and perhaps `pools`")
        keys = Table(root.place, (item for item in root.items() if not item[0].startswith("x-")))
        reading = Reading(self._problems)
        header = self._section(Header, keys, reading) or Header.model_construct()
        self._note(rules.shared_faults(reading.templates))
        pool_nodes = self._pool_nodes(root.get("pools"), path, pools_file)
        job_nodes = self._named("job", root.get("jobs"))
        if not job_nodes:
            self._problems.add(root.place, "the suite has no job; add `jobs:` with a name and its `run:`")
        pools = self._pools(pool_nodes)
        jobs = self._jobs(job_nodes, [*pool_nodes, *BUILT_IN_POOLS])
        self._note(rules.signature_faults(header.signatures))
        if len(jobs) == len(job_nodes):
            self._note(rules.priority_faults(header.priority, list(jobs.values())))
        suite = Suite(
            name=header.name.text if header.name else path.stem,
            path=path,
            folder=path.parent.resolve(),
            digest=self._digest.hexdigest(),
            pools_file=pools_file,
            header=header,
            pools=pools,
            jobs=jobs,
            job_templates=self._job_templates,
            pool_templates=self._pool_templates,
        )
        self._note(rules.secret_faults(header.not_secrets, suite.secret_names))
        self._problems.raise_if_any()
        return suite

    def load_pools(self, path: Path | None) -> Suite:
        pools = self._pools(self._pools_in(path) if path else {})
        self._problems.raise_if_any()
        header = Header.model_construct()
        return Suite("", path or Path(), Path.cwd(), "", path, header, pools, {}, {}, self._pool_templates)

    def _document(self, path: Path) -> Node:
        source = read_text(path, MAX_FILE_BYTES)
        self._digest.update(source.encode() + b"\0")
        return parse_yaml(source, str(path), self._problems)

    def _pool_nodes(self, own: Node | None, path: Path, pools_file: Path | None) -> dict[Text, Node]:
        if isinstance(own, Text) and not own.is_null:
            if pools_file is None and not (path.parent / own).exists():
                raise InputError(f"{own.place}: there is no pools file {quote(own)} beside the suite")
            return self._pools_in(pools_file or path.parent / own)
        given = self._pools_in(pools_file) if pools_file else {}
        return given | {name: node for name, node in self._named("pool", own).items() if name not in given}

    def _pools_in(self, path: Path) -> dict[Text, Node]:
        root = self._document(path)
        return self._named("pool", root["pools"] if isinstance(root, Table) and "pools" in root else root)

    def _named(self, kind: str, node: Node | None) -> dict[Text, Node]:
        if node is None or (isinstance(node, Text) and node.is_null):
            return {}
        if not isinstance(node, Table):
            self._problems.add(node.place, f"`{kind}s` maps each {kind}'s name to its keys")
            return {}
        for name in node:
            if not name.strip() or not name.isprintable() or len(name) > MAX_NAME_LENGTH:
                self._problems.add(
                    name.place, f"a {kind}'s name is one line of up to {MAX_NAME_LENGTH} characters"
                )
        return {
            name: Table(name.place) if isinstance(item, Text) and item.is_null else item
            for name, item in node.items()
        }

    def _pools(self, nodes: dict[Text, Node]) -> dict[str, Pool]:
        pools = {}
        for name, node in nodes.items():
            reading = Reading(self._problems)
            if pool := self._section(Pool, node, reading):
                self._note(rules.shared_faults(reading.templates))
                self._note(rules.pool_faults(name, pool))
                pools[str(name)] = pool
                self._pool_templates[str(name)] = reading.templates
        return pools

    def _jobs(self, nodes: dict[Text, Node], pool_names: list[str]) -> dict[str, Job]:
        jobs = {}
        for name, node in nodes.items():
            reading = Reading(self._problems)
            job = self._section(Job, node, reading)
            if job is None:
                continue
            self._note(rules.job_faults(job, name.place, reading.templates))
            for pool in job.pool:
                if pool.value and pool.value not in pool_names:
                    self._problems.add(pool.place, no_such_pool(pool.value, pool_names))
            jobs[str(name)] = job
            self._job_templates[str(name)] = reading.templates
        return jobs

    def _section(self, kind: type[S], node: Node, reading: Reading) -> S | None:
        try:
            return kind.model_validate(node, context=reading)
        except ValidationError as error:
            for fault in error.errors(include_url=False):
                self._problems.add(*_reword(fault, kind.__name__.lower(), node.place))
            return None

    def _note(self, faults: rules.Faults) -> None:
        for place, message in faults:
            self._problems.add(place, message)


def no_such_pool(name: str, known: list[str]) -> str:
    return f"there is no pool {quote(name)}; {suggest(name, known)}"


def _reword(fault: Any, kind: str, fallback: Place) -> tuple[Place, str]:
    """Values are judged by our own parsers, so pydantic only finds missing keys and wrong shapes."""
    place = getattr(fault["input"], "place", fallback)
    keys = [key for key in fault["loc"] if isinstance(key, str)]
    if fault["type"] == "missing":
        return place, f"`{'.'.join(keys[:-1])}` lacks the key `{keys[-1]}`; add it"
    subject = f"`{'.'.join(keys)}`" if keys else f"a {kind}"
    return place, f"{subject} must be a mapping here: write `key: value` pairs"
