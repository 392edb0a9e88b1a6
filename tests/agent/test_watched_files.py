import errno
import os
import subprocess

import pytest
from support.agent import Try, pattern

from slurmgate.agent.fail_on import watched_files
from slurmgate.agent.fail_on.watched_files import Leftovers, WatchedFile, files_matching
from slurmgate.agent.logs.matching import Pattern

FILLER = "seq 50000"


def is_seen(folder, before, scripts):
    """Looks at `w.log` after each script, the last time as a step's end does."""

    def run(script):
        subprocess.run(["bash", "-ec", script], cwd=folder, check=True)

    run(f"{before}\nfor each in $(ls); do touch -d yesterday $each; done")
    leftovers, files, fatal = Leftovers(), {}, Pattern("^FATAL")
    for path in files_matching(str(folder), "w.log"):
        leftovers.add(path)
    for number, script in enumerate(["", *scripts]):
        run(script)
        for path in files_matching(str(folder), "w.log"):
            files.setdefault(path, WatchedFile(path, leftovers))
        for file in files.values():
            if any(fatal.find(window) is not None for window in file.windows(final=number == len(scripts))):
                return True
    return False


@pytest.mark.parametrize(
    "scripts",
    [
        pytest.param(["", "echo WORD >w.log"], id="late"),
        pytest.param([f"{FILLER} >w.log", "echo WORD >w.log"], id="truncated"),
        pytest.param(["echo start >w.log", ": >w.log", "echo WORD >>w.log"], id="emptied"),
        pytest.param(["echo start >w.log", f"(echo WORD; {FILLER}) >w.log"], id="longer"),
        pytest.param([f"(echo start; {FILLER}) >w.log", f"(echo WORD; {FILLER}) >w.log"], id="same end"),
        pytest.param([f"{FILLER} >w.log", "sed -i s/^25000/WORD/ w.log"], id="replaced"),
        pytest.param(["echo start >w.log", "echo WORD >w.log", "echo start >w.log"], id="for a while"),
        pytest.param(["echo start >w.log", "rm w.log", "echo WORD >w.log"], id="made again"),
        pytest.param(["printf WORD >w.log", "rm w.log"], id="unfinished and removed"),
        pytest.param(["printf WORD >w.log", "echo ok >w.log"], id="unfinished and rewritten"),
        pytest.param(["echo a >w.log", "echo WORD >>w.log; mv w.log kept; echo b >w.log"], id="renamed"),
        pytest.param(["echo a >w.log", "echo WORD >>w.log; mv w.log kept"], id="renamed for good"),
        pytest.param(["echo WORD >w.log; mv w.log w.log.1; echo b >w.log"], id="rotated unseen"),
        pytest.param(["echo WORD >w.log; cp w.log w.log-20260102; : >w.log"], id="copied and truncated"),
        pytest.param(["echo ok >a; ln -sf a w.log", "echo WORD >b; ln -sf b w.log"], id="linked anew"),
    ],
)
@pytest.mark.parametrize("before", ["", "echo FATAL before >w.log"])
@pytest.mark.parametrize("word", ["FATAL", "happy"])
def test_what_the_job_writes_is_seen(tmp_path, before, scripts, word):
    scripts = [script.replace("WORD", word) for script in scripts]
    assert is_seen(tmp_path, before, scripts) == (word == "FATAL")


@pytest.mark.parametrize(
    ("scripts", "seen"),
    [
        (["echo ok >>w.log", "touch w.log", "echo ok >>w.log"], False),
        (["mv w.log.1 w.log.2; mv w.log w.log.1; echo ok >w.log", "echo ok >>w.log"], False),
        (["echo ok >>w.log; cp w.log w.log.1; : >w.log"], False),
        (["echo FATAL >w.logic; echo FATAL >w.log.txt"], False),
        (["echo FATAL >>w.log; cp w.log w.log.1; : >w.log"], True),
        (["echo FATAL >w.log"], True),
        (["echo FATAL >new; mv new w.log"], True),
    ],
)
def test_what_an_earlier_run_left_is_not(tmp_path, scripts, seen):
    assert is_seen(tmp_path, "echo FATAL >w.log; echo FATAL first >w.log.1", scripts) == seen


def test_a_file_that_was_written_and_cannot_be_read_is_an_error(tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))

    monkeypatch.setattr(watched_files, "open", refuse, raising=False)  # root may read anything
    path, leftovers = tmp_path / "w.log", Leftovers()
    path.write_text("old\n")
    leftovers.add(str(path))
    file = WatchedFile(str(path), leftovers)
    assert list(file.windows(final=True)) == []
    path.write_text("FATAL\n")
    assert list(file.windows()) == []
    with pytest.raises(PermissionError):
        list(file.windows(final=True))


def test_a_rotated_file_fails_the_job(tmp_path):
    script = "(echo ok; echo FATAL) >w.log; mv w.log w.log.1; echo ok >w.log"
    job = Try(tmp_path, script, fail_on=[pattern("FATAL", "*.log")]).run()
    assert "matched line 2 of w.log" in job.failure["message"]
