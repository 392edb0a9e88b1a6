"""The scripts of the generated GitLab pipeline, in the order in which a shell runner would run them."""

import itertools
import json
import os
import shutil
import subprocess
from string import Template

import pytest
from support.ci import URL, check_out, commit_project, quick_installer, read_yaml

SUITE = """\
jobs:
  bench:
    matrix: {size: [small, large]}
    run: test ! -e "%s/fail-$size"
"""


class Runner:
    def __init__(self, folder):
        self.project, self.workspace = folder / "project", folder / "builds/project"
        self.artifacts = folder / "artifacts"
        self.artifacts.mkdir()
        self.job_ids = itertools.count(9_000_000_001)
        self.env = {
            **os.environ,
            "PATH": f"{quick_installer(folder / 'bin')}:{os.environ['PATH']}",
            "GITLAB_CI": "true",
            "CI_PROJECT_PATH": "team/project",
            "CI_PROJECT_DIR": str(self.workspace),
            "CI_COMMIT_SHA": commit_project(self.project, "gitlab", SUITE % folder),
            "CI_PIPELINE_ID": "500",
            "SLURMGATE_URL": URL,
        }
        self.jobs = read_yaml(self.project / ".gitlab-ci.yml")

    def enter_child_pipeline(self):
        """Returns the names of the jobs that `plan` generated."""
        generated = read_yaml(self.artifacts / "slurmgate-out/jobs.yml")
        self.jobs = read_yaml(self.project / ".gitlab/slurmgate-shards.yml") | generated
        self.env |= {"PARENT_PIPELINE_ID": "500", "CI_PIPELINE_ID": "501"}
        return list(generated)

    def run(self, name, **variables):
        job = self._definition(name)
        env = {**self.env, **job["variables"], **variables, "CI_JOB_ID": str(next(self.job_ids))}
        self._get_sources(job, env)
        shutil.copytree(self.artifacts, self.workspace, dirs_exist_ok=True)
        code = self._shell(job["before_script"] + job["script"], env, self.workspace)
        assert self._shell(job.get("after_script", []), env, self.workspace) == 0
        for path in (Template(path).substitute(env) for path in job["artifacts"]["paths"]):
            subprocess.run(["cp", "-r", "--parents", path, self.artifacts], cwd=self.workspace, check=True)
        return code

    def _definition(self, name):
        own = self.jobs[name]
        base = self._definition(own["extends"]) if "extends" in own else {"variables": {}}
        return base | own | {"variables": base["variables"] | own.get("variables", {})}

    def _get_sources(self, job, env):
        for _ in range(int(env.get("GET_SOURCES_ATTEMPTS", 1))):
            assert self._shell(job.get("hooks", {}).get("pre_get_sources_script", []), env, "/") == 0
            try:
                return check_out(self.project, self.workspace)
            except subprocess.CalledProcessError as error:
                print(error.stderr)
        pytest.fail("the checkout failed")

    def _shell(self, lines, env, folder):
        return subprocess.run(
            ["bash", "-eo", "pipefail", "-c", "\n".join(lines)], env=env, cwd=folder
        ).returncode


def test_a_retried_job_is_a_later_attempt_of_the_parent_pipelines_run(cluster, tmp_path):
    runner = Runner(tmp_path)
    status = runner.workspace / "slurmgate-out/status.env"
    (tmp_path / "fail-large").touch()

    assert runner.run("plan", POOL="slurm", SELECT="") == 0
    codes = {name: runner.run(name) for name in runner.enter_child_pipeline()}
    assert sorted(codes.values()) == [0, 1]
    assert runner.run("summarize") == 1
    assert status.read_text() == "SWEEP_STATUS=failure\n"

    (tmp_path / "fail-large").unlink()
    # No repair mends this, so the retry also takes the second attempt at the checkout.
    (runner.workspace / ".git/hooks").mkdir(exist_ok=True)
    (runner.workspace / ".git/hooks/post-checkout").symlink_to("/bin/false")
    assert runner.run(max(codes, key=codes.get)) == 0
    assert runner.run("summarize") == 0
    assert status.read_text() == "SWEEP_STATUS=success\n"

    events = (runner.artifacts / "slurmgate-out/report/events.jsonl").read_text().splitlines()
    assert {json.loads(event)["run_id"] for event in events} == {"500"}
    assert max(json.loads(event)["run_attempt"] for event in events) == 9_000_000_005
