"""What a shard gets of the services' files is what it would have got from a start of its own."""

import os
import random
import shutil
from types import SimpleNamespace

import pytest

from slurmgate.agent.node import holdings
from slurmgate.agent.node.memory import KillCounter
from slurmgate.agent.process.output import Log
from slurmgate.agent.secrets.masking import Masker
from slurmgate.agent.sharing.outputs import Outputs

SECRET = "hf_0123456789abcdef"
NAMES = ("a", "b", "sub/c")


class Shared:
    def __init__(self, root):
        self.root, self.out, self.turns = root, root / "shared/out", 0
        (self.out / "sub").mkdir(parents=True)
        self.job = SimpleNamespace(
            allocation=SimpleNamespace(nodes=["n"]), warnings=[], masker=Masker([SECRET])
        )
        self.outputs = Outputs(self.job, str(root / "shared"))

    def begin(self):
        self.turns += 1
        folder = self.root / f"try-{self.turns}"
        self.job.path = lambda name: os.path.join(folder, name)
        self.outputs.begin_turn()
        self.outputs.collect()
        return folder / "out"

    def end(self):
        self.outputs.collect()
        self.outputs.end_turn()


def contents(folder):
    return {
        str(path.relative_to(folder)): os.readlink(path) if path.is_symlink() else path.read_text()
        for path in folder.rglob("*")
        if path.is_symlink() or path.is_file()
    }


def append(path, text):
    with path.open("a") as file:
        file.write(text)


def change(folder, how, name, other, text):
    path = folder / name
    if how in ("remove", "link") or path.is_symlink():
        path.unlink(missing_ok=True)
    if how == "link":
        path.symlink_to("nowhere")
    elif how == "write":
        path.write_text(text)
    elif how == "append":
        append(path, text)
    elif how == "rename" and path.exists():
        path.rename(folder / other)
    elif how == "touch" and path.exists():
        path.touch()


@pytest.mark.parametrize("seed", range(60))
def test_whatever_a_service_does_by_name(tmp_path, seed):
    dice, shared = random.Random(seed), Shared(tmp_path)

    def changes(*folders):
        for _ in range(dice.randrange(4)):
            how = dice.choice(["write", "append", "append", "rename", "touch", "remove", "link"])
            words = how, *dice.sample(NAMES, 2), dice.choice(["1\n", f"{dice.random()}\n"])
            for folder in folders:
                change(folder, *words)

    changes(shared.out)
    shared.outputs.note_start(is_setup=False)
    start = shutil.copytree(shared.out, tmp_path / "start", symlinks=True)
    for turn in range(4):
        own, alone = shared.begin(), shutil.copytree(start, tmp_path / f"alone-{turn}", symlinks=True)
        for _ in range(2):
            changes(shared.out, alone)
            shared.outputs.collect()
        shared.end()
        assert contents(own) == contents(alone)


@pytest.mark.parametrize("mode", ["a", "w"])
def test_a_file_that_is_held_open_gives_each_turn_the_start_and_its_own_lines(tmp_path, mode):
    shared = Shared(tmp_path)
    with (shared.out / "a").open(mode, buffering=1) as file:
        file.write("head\n")
        shared.outputs.note_start(is_setup=False)
        for rows in ("1\n", "", "3\n3\n"):
            own = shared.begin()
            file.write(rows)
            shared.end()
            assert contents(own) == {"a": f"head\n{rows}"}


def test_a_file_that_is_held_open_and_rewritten_is_given_whole(tmp_path):
    shared, same = Shared(tmp_path), "same\n" * 2000
    shared.outputs.note_start(is_setup=False)
    shared.begin()
    with (shared.out / "a").open("w", buffering=1) as file:
        for text in (f"good\n{same}", f"fail\n{same}{same}", f"good\n{same}{same}"):
            stat = os.fstat(file.fileno())
            file.seek(0)
            file.write(text)
            os.utime(file.fileno(), ns=(stat.st_atime_ns, stat.st_mtime_ns))
            shared.end()
            assert contents(tmp_path / f"try-{shared.turns}/out") == {"a": text}
            shared.begin()


@pytest.mark.parametrize("cut_at", [4096, 50])
def test_a_secret_that_a_turn_s_end_cuts_reaches_the_next_turn_whole(tmp_path, cut_at):
    shared, line = Shared(tmp_path), "x" * (cut_at - 8) + "\n"
    shared.outputs.note_start(is_setup=False)
    first = shared.begin()
    with (shared.out / "a").open("wb", buffering=0) as file:
        file.write(f"{line}key {SECRET[:3]}".encode())
        shared.end()
        second = shared.begin()
        file.write(f"{SECRET[3:]}\n".encode())
        shared.end()
    assert contents(second) == {"a": f"key {SECRET}\n"}
    assert contents(first) == {"a": line if cut_at == 4096 else f"{line}key hf_"}


def test_a_new_start_finds_only_what_setup_left(tmp_path):
    shared = Shared(tmp_path)
    append(shared.out / "sub/c", "setup\n")
    shared.outputs.note_start(is_setup=True)
    (shared.out / "logs").mkdir()
    append(shared.out / "logs/a", "service\n")
    shared.outputs.note_start(is_setup=False)
    shared.outputs.forget_services()
    assert sorted(path.name for path in shared.out.rglob("*")) == ["c", "sub"]


def test_the_rows_of_a_step_and_of_a_service_are_both_kept(tmp_path):
    shared = Shared(tmp_path)
    append(shared.out / "a", "head\n")
    shared.outputs.note_start(is_setup=True)
    for _ in range(2):
        own = shared.begin()
        for name in ("a", "b"):
            append(own / name, "step\n")
            append(shared.out / name, "service\n")
        shared.end()
        append(shared.out / "b", "at the stop\n")
        shared.end()
        assert contents(own) == {"a": "head\nstep\nservice\n", "b": "step\nservice\nat the stop\n"}


def test_only_a_full_buffer_tears_a_line(tmp_path):
    log = Log(str(tmp_path), "server.log")
    for data, is_torn in [(b"decoding 100%", False), (b"tps=1234\n" * 455 + b"t", True), (b"ps=1\n", False)]:
        log.write(data)
        assert log.ends_in_a_torn_line == is_torn
    log.close()


@pytest.mark.parametrize(
    ("line", "file"),
    [
        ("0::/slurm/job_7/step_batch", "slurm/job_7/memory.events"),
        ("4:memory:/job_7", "memory/job_7/memory.oom_control"),
    ],
)
def test_kills_for_memory_are_counted_for_each_turn(tmp_path, monkeypatch, line, file):
    read, counts = holdings.disk.read, tmp_path / file
    monkeypatch.setattr(holdings, "_CGROUPS", str(tmp_path))
    monkeypatch.setattr(
        holdings.disk, "read", lambda path: line.encode() if path == "/proc/self/cgroup" else read(path)
    )
    counts.parent.mkdir(parents=True)
    counts.write_text("oom_kill_disable 0\noom_kill 1\n")
    counter = KillCounter(on_slurm=True)
    counts.write_text("oom_kill_disable 0\noom_kill 3\n")
    assert [counter.since_last_time(), counter.since_last_time()] == [2, 0]
