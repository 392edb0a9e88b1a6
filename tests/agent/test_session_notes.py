"""A batch script notes its session, and otherwise runs as it was written."""

import os
import subprocess

import pytest

from slurmgate.agent.submit.stand_ins import noted_sessions, started_again, with_session_noted


@pytest.mark.parametrize("shebang", ["#!/bin/sh -eu", "#!/usr/bin/env bash"])
@pytest.mark.parametrize("folder", ["it's here", "gone"])
def test_a_shell_script_keeps_its_lines_and_its_output(tmp_path, shebang, folder):
    (tmp_path / "it's here").mkdir()
    text = f'{shebang}\n#SBATCH -N1\n\n  if true; then echo "$1"; fi\nexit 3\n'
    path, noted = tmp_path / "job", with_session_noted(text, str(tmp_path / folder))
    path.write_text(noted)
    path.chmod(0o700)
    ran = subprocess.run([path, "hi"], env={"SLURM_JOB_ID": "7"}, capture_output=True, text=True)
    assert (ran.returncode, ran.stdout, ran.stderr, noted.count("\n")) == (3, "hi\n", "", 5)
    notes = noted_sessions(os.listdir(tmp_path / "it's here"))
    assert notes == ([] if folder == "gone" else [(str(os.getsid(0)), "7")])


@pytest.mark.parametrize(("restarts", "code", "again"), [("0", 75, {"7"}), ("1", 0, set())])
def test_a_second_start_runs_nothing_unless_it_is_a_requeue(tmp_path, restarts, code, again):
    text = '#!/bin/sh -eu\n[ $# = 1 ] || { "$0" child; exec "$0" itself; }\necho "$1"\n'
    path = tmp_path / "job"
    path.write_text(with_session_noted(text, str(tmp_path), "call-1"))
    path.chmod(0o700)

    def start(**env):
        argv = ["/bin/sh", "-c", f"SLURM_TASK_PID=$$ exec {path}"]
        ran = subprocess.run(argv, env={"SLURM_JOB_ID": "7", **env}, capture_output=True, text=True)
        return ran.returncode, ran.stdout

    assert start() == (0, "child\nitself\n")
    assert start(SLURM_STEP_ID="0")[0] == 0
    assert start(SLURM_RESTART_COUNT=restarts) == (code, "" if code else "child\nitself\n")
    assert started_again(os.listdir(tmp_path)) == again


@pytest.mark.parametrize(
    "text",
    ["#!/usr/bin/python3\nprint()\n", '#!/bin/sh\n"exec" python3 "$0"\n', "#!/bin/tcsh\nls\n", "#!/bin/sh\n"],
)
def test_other_scripts_are_left_as_they_are(text):
    assert with_session_noted(text, "/batch") == text
