"""What a call's workload can see beside its plan: variables and files. Equal inputs are the same call.

Values are kept only as digests under a key that stays in the user's home, as output folders get published.
"""

import fnmatch
import hashlib
import os
import re
import stat
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Literal, NamedTuple, TypedDict

from slurmgate.driver.workdir.staged_files import included_files, matches, walk
from slurmgate.errors import InputError
from slurmgate.model.config import StageRules
from slurmgate.outdir.layout import OutFolder

IGNORE_VARIABLE = "SLURMGATE_IGNORE"
MAX_FILES = 50_000
_MOST_READ_FILES, _MOST_READ_BYTES = 2000, 32 * 2**20  # The rest are known by their size and time.

# They describe the terminal, the login or slurmgate itself, and differ between any two shells.
_OF_THE_SHELL = re.compile(
    r"_|SHLVL|(OLD)?PWD|(COLOR)?TERM(_\w+)?|LINES|COLUMNS|DISPLAY|STY|WINDOW(ID)?|TMUX(_PANE)?|GPG_TTY|TMPDIR"
    r"|HOSTNAME|KRB5CCNAME|INVOCATION_ID|JOURNAL_STREAM|(SSH|XDG|DBUS|VSCODE|PYTEST|SLURMGATE|SLURMD?)_\w+"
)
# They differ between the steps and retries of one CI job.
OF_THE_CI_JOB = re.compile(
    r"(GITHUB|ACTIONS|GITLAB|JENKINS|HUDSON)_\w+|CI_(JOB|RUNNER|CONCURRENT|PROJECT|BUILDS?|SERVER)_\w+"
    r"|RUNNER_(NAME|TEMP|TEMP_PROJECT_DIR|TOOL_CACHE|WORKSPACE|TRACKING_ID|PERFLOG|DEBUG)"
    r"|CI_REPOSITORY_URL|WORKSPACE(_TMP)?|NODE_(NAME|LABELS)|EXECUTOR_NUMBER|STAGE_NAME"
)
_OF_THE_MACHINE = re.compile(r"HOME|USER|LOGNAME|SHELL|(\w+_|PYTHON)?PATH")
# Programs outside the suite's folder read these.
RUNTIME_SETTING = re.compile(
    r"PATH|PYTHON\w+|(LD|OMP|MKL|CUDA|CUBLAS|CUDNN|HIP|ROCR|HSA|[NR]CCL|UCX|FI|OMPI|GLOO|(PY)?TORCH\w*|TRITON"
    r"|XLA|JAX|TF|NVTE|VLLM|SGLANG|T(RT)?LLM|HF|SBATCH|SRUN)_\w+"
)
_LOG = re.compile(r".*\.(log|out|err)")
_SLURM_OUTPUT = re.compile(r"slurm-[0-9_]+\.out")
_WRITTEN = re.compile(r"""(?:>|\btee(?: -a)? |\s-[oe] ?|--(?:out\w*|error)[= ])\s*["']?([\w./+-]+)""")


class Snapshot(TypedDict):
    key: str  # names the key of the digests
    variables: dict[str, str]
    files: dict[str, tuple[str, str | None]]  # size and time; the content's digest
    whole: bool  # there were fewer than MAX_FILES


class Difference(NamedTuple):
    text: str
    excuse: Literal["shell", "job"] | None  # a new shell, or the job itself, may well have caused it


@dataclass(frozen=True)
class Inputs:
    environ: Mapping[str, str]
    secrets: frozenset[str]  # the names
    text: str  # the suite, or the batch script and its arguments
    inherits: bool  # some job gets the caller's environment
    inherits_secrets: bool
    folder: Path
    rules: Sequence[StageRules]
    leave_out: Sequence[Path]

    @cached_property
    def named(self) -> set[str]:
        return set(re.findall(r"\w+", self.text))

    def settings(self, *, only_named: bool, planned: Mapping[str, str] | None = None) -> dict[str, str]:
        """The variables that tell sibling CI jobs apart, and that a retry on another machine keeps."""
        return {
            name: value
            for name, value in sorted({**self.environ, **(planned or {})}.items())
            if value
            if name in self.named or (self.inherits and not only_named)
            if name not in self.secrets and not self._is_ignored(name)
            if not any(kind.fullmatch(name) for kind in (_OF_THE_SHELL, OF_THE_CI_JOB, _OF_THE_MACHINE))
        }

    def digest(self, data: bytes) -> str:
        return hashlib.blake2b(data, key=self._key, digest_size=8).hexdigest()

    @cached_property
    def snapshot(self) -> Snapshot:
        found, whole = self._files()
        files: dict[str, tuple[str, str | None]] = {}
        room = _MOST_READ_BYTES
        for count, (name, facts) in enumerate(sorted(found.items(), key=lambda item: item[1].st_size)):
            room -= facts.st_size
            content = None
            if room >= 0 and count < _MOST_READ_FILES:
                with suppress(OSError):
                    content = self.digest(b"%d" % (facts.st_mode & 0o100) + (self.folder / name).read_bytes())
            files[name] = _size_and_time(facts), content
        variables = {
            name: self.digest(os.fsencode(f"{name}={value}")) for name, value in self.environ.items()
        }
        return Snapshot(key=self.digest(b""), variables=variables, files=files, whole=whole)

    def differences(self, before: Snapshot, outputs: Iterable[str]) -> Iterator[Difference]:
        """`outputs` are files that are known to be no inputs."""
        now = self.snapshot
        comparable = before["key"] == now["key"]
        if not comparable:
            yield Difference("its variables cannot be compared under another home folder", "shell")
        for name in sorted({*before["variables"], *now["variables"]}) if comparable else ():
            if before["variables"].get(name) != now["variables"].get(name) and self._is_seen(name):
                yield Difference(f"${name} differs", None if self._is_read(name) else "shell")
        if not (before["whole"] and now["whole"]):
            yield Difference(f"{self.folder} has {MAX_FILES:,} files or more, too many to compare", "job")
        for name in sorted({*before["files"], *now["files"]} - {*outputs, *self.own_streams()}):
            old, new = before["files"].get(name), now["files"].get(name)
            by = 1 if comparable and old and new and old[1] and new[1] else 0
            if (old and old[by]) != (new and new[by]) and not self._is_ignored(name):
                what = f"{name} {'is new' if not old else 'has changed' if new else 'is gone'}"
                yield Difference(what, "job" if self._may_be_output(name, before) else None)

    def written_since(self, before: Snapshot) -> list[str]:
        """The files that the jobs seem to have written."""
        now = {name: _size_and_time(facts) for name, facts in self._files()[0].items()}
        old = {name: size_and_time for name, (size_and_time, _) in before["files"].items()}
        changed = (name for name in {*old, *now} if old.get(name) != now.get(name))
        return sorted(name for name in changed if self._may_be_output(name, before))

    def own_streams(self) -> list[str]:
        """Where this command's output was redirected to."""
        targets = (Path(f"/proc/self/fd/{descriptor}").resolve() for descriptor in (1, 2))
        return [str(path.relative_to(self.folder)) for path in targets if path.is_relative_to(self.folder)]

    def _is_seen(self, name: str) -> bool:
        if _OF_THE_SHELL.fullmatch(name) or self._is_ignored(name):
            return False
        withheld = name in self.secrets and not self.inherits_secrets
        return name in self.named or (self.inherits and not withheld and not OF_THE_CI_JOB.fullmatch(name))

    def _is_read(self, name: str) -> bool:
        """A token may have been renewed meanwhile."""
        if name in self.secrets:
            return False
        return name in self.named or bool(RUNTIME_SETTING.fullmatch(name)) or name in self._words_in_files

    @cached_property
    def _words_in_files(self) -> set[str]:
        words: set[bytes] = set()
        for name, (_, content) in self.snapshot["files"].items():
            if content and not _LOG.fullmatch(name):
                with suppress(OSError):
                    words.update(re.findall(rb"\w{2,}", (self.folder / name).read_bytes()))
        return set(map(bytes.decode, words))

    def _may_be_output(self, name: str, before: Snapshot) -> bool:
        old = before["files"].get(name)
        return (
            old is None or old[0].startswith("0 ") or bool(_LOG.fullmatch(name)) or name in self._redirected
        )

    @cached_property
    def _redirected(self) -> set[str]:
        return set(map(os.path.normpath, _WRITTEN.findall(self.text)))

    def _is_ignored(self, name: str) -> bool:
        return any(fnmatch.fnmatchcase(name, glob + end) for glob in self._ignored for end in ("", "/*"))

    @cached_property
    def _ignored(self) -> list[str]:
        return [glob.strip().rstrip("/") for glob in self.environ.get(IGNORE_VARIABLE, "").split(",") if glob]

    def _files(self) -> tuple[dict[str, os.stat_result], bool]:
        """Also says whether those are all."""
        staged = {name for rules in self.rules for name in self._staged(rules)}
        is_whole = len(staged) < MAX_FILES
        staged = {name for name in staged if not _SLURM_OUTPUT.fullmatch(name)}
        # A program that a command names counts wherever it lies, as a build that git ignores does.
        named = {os.path.normpath(word) for word in re.findall(r"[\w./+-]+", self.text)}
        found = {}
        for name in staged | named:
            with suppress(OSError):
                facts = os.stat(self.folder / name)
                is_program = facts.st_mode & 0o100 or name.endswith((".sh", ".py"))
                if stat.S_ISREG(facts.st_mode) and (name in staged or is_program):
                    found[name] = facts
        return found, is_whole

    def _staged(self, rules: StageRules) -> list[str]:
        def first(names: Iterable[str]) -> list[str]:
            return list(islice((name for name in names if not matches(name, rules["exclude"])), MAX_FILES))

        try:
            return first(included_files(self.folder, rules, self._skips))
        except InputError:  # git cannot say what it ignores
            return first(walk(self.folder, self._skips))

    def _skips(self, folder: Path) -> bool:
        if folder.name in ("__pycache__", ".pytest_cache") or folder in self.leave_out:
            return True
        return os.path.exists(OutFolder(folder).owners) or self._is_ignored(
            os.path.relpath(folder, self.folder)
        )

    @cached_property
    def _key(self) -> bytes:
        """Without a home to keep it in, each call has a key of its own."""
        path, key = Path(os.path.expanduser("~/.cache/slurmgate/inputs.key")), os.urandom(32)
        with suppress(OSError):
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                with tempfile.NamedTemporaryFile(dir=path.parent, buffering=0) as fresh:
                    fresh.write(key)
                    with suppress(FileExistsError):  # Another call was first.
                        os.link(fresh.name, path)
            return path.read_bytes()[:32] or key
        return key


def _size_and_time(facts: os.stat_result) -> str:
    return f"{facts.st_size} {facts.st_mtime_ns}"
