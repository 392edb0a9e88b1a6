"""Real pyxis and enroot on separate hosts, and the image cache on a share that lags."""

import json
import signal
import subprocess
from pathlib import Path

import pytest
from support.project import HOLD, MARK, wait_for
from support.site.pyxis import IMAGE, Pyxis, installed_prefix

from slurmgate.agent.commands import helper_argv, shell_line

NO_CONTAINERS = {"n1": [], "n2": []}


@pytest.fixture
def on_pyxis(new_site, project_on):
    def make(jobs, **options):
        installed_prefix()
        pyxis = Pyxis(new_site(**options))
        project = project_on(pyxis.site, "ssh")
        runtime = {"runtime": "pyxis", "options": ["--container-writable"]}
        project.suite(jobs.replace("IMAGE", IMAGE), container=runtime, mounts=[str(pyxis.board)])
        return pyxis, project

    return make


def log(project, name):
    return project.beside_record(f"try-1/{name}.log").read_text()


def test_probes_services_and_steps_share_one_extraction_on_each_node(on_pyxis):
    pyxis, project = on_pyxis("""
    one:
      image: IMAGE
      nodes: 2
      probes: {a: cat /version, b: echo 2}
      services:
        left: {run: 'echo "up $WHO"; sleep 300', env: {WHO: left}, ready: {log: up left}}
        right: {run: 'echo "up $WHO"; sleep 300', env: {WHO: right}, ready: {log: up right}}
      steps:
        install: {tasks: 1, env: {WHO: install}, run: 'echo "$RANK" >/installed; echo >/tmp/own'}
        use: {tasks: 2, run: '[ ! -e /tmp/own ]; echo "$RANK $(cat /installed) ${WHO-nobody}"'}
    """)
    project.run().expect(0)
    assert pyxis.nodes_that_ran("create") == ["n1", "n2"]
    assert sorted(log(project, "use").splitlines()) == [f"{rank} {rank // 2} nobody" for rank in range(4)]
    assert [project.record["environment"]["n1"][name] for name in "ab"] == ["one", "2"]
    project.await_empty_queue()
    assert pyxis.containers() == NO_CONTAINERS


def test_restarted_cases_share_one_extraction(on_pyxis):
    pyxis, project = on_pyxis(f"""
    one:
      image: IMAGE
      cases: {{files: [cases.json]}}
      run: {json.dumps(MARK + "; exit 3")}
    """)
    project.write("cases.json", json.dumps([{"n": n} for n in range(3)]))
    project.run().expect(1)
    assert len(project.marks) > 1
    assert pyxis.nodes_that_ran("create") == ["n1"]


def test_variables_reach_the_workload_and_not_enroot(on_pyxis):
    names = ["PATH", "HOME", "TMPDIR", "LD_LIBRARY_PATH", "PYTHONHOME", "XDG_DATA_HOME", "BASH_ENV", "MODE"]
    env = {name: f"/inside/{name}" for name in names}
    run = " ".join(["echo", *(f"${name}" for name in names), "$KEPT $TOKEN"])
    job = {"image": "IMAGE", "env": env, "secrets": ["TOKEN"], "run": run}
    pyxis, project = on_pyxis(f"one: {json.dumps(job)}")
    project.run(env={"TOKEN": "zebra-quagga-okapi"}).expect(0)
    assert log(project, "run").split() == [*env.values(), "from-image", "***"]
    seen = (pyxis.board / "variables").read_text().splitlines()
    assert not {f"{name}={value}" for name, value in env.items()}.intersection(seen)
    assert pyxis.containers() == NO_CONTAINERS


def test_the_next_job_removes_what_a_cancelled_one_left(on_pyxis):
    job = {"image": "IMAGE", "nodes": 2, "tasks": 1, "probes": {"a": "echo 1"}, "run": f"{MARK}; {HOLD}"}
    pyxis, project = on_pyxis(f"one: {json.dumps(job)}")
    running = project.start_run()
    project.await_marks(2)
    running.signal(signal.SIGTERM).expect(143)
    project.await_empty_queue()
    assert [len(left) for left in pyxis.containers().values()] == [0, 1]
    project.release()
    project.call("run", "--out", project.root / "again").expect(0)
    project.await_empty_queue()
    assert pyxis.nodes_that_ran("create") == ["n1", "n1", "n2", "n2"]
    assert pyxis.containers() == NO_CONTAINERS


def test_a_node_that_waited_for_an_import_serves_the_importers_job_too(on_pyxis):
    jobs = """
    wide: {image: IMAGE, nodes: 2, tasks: 1, run: cat /version}
    narrow: {image: IMAGE, sbatch: [--nodelist=n2, --hold], run: cat /version}
    """
    pyxis, project = on_pyxis(jobs, cache_s=10)
    (pyxis.board / "hold-import").touch()
    running = project.start_run()
    wait_for(lambda: pyxis.nodes_that_ran("import"), "the import")
    project.release_held_jobs()
    logs = lambda: [path.read_text() for path in project.workdir.rglob("image.log")]  # noqa: E731
    wait_for(lambda: any("waiting for another job" in text for text in logs()), "the second job")
    (pyxis.board / "hold-import").unlink()
    running.wait().expect(0)
    assert pyxis.nodes_that_ran("import") == ["n1"]
    assert not list(project.out.rglob("try-2"))


_IMPORT = """#!/bin/bash
echo >"{board}/importing-$HOSTNAME"; until [ -e "{board}/go-$HOSTNAME" ]; do sleep 0.1; done
{{ printf hsqs; head -c 36 /dev/zero; printf '\\100'; head -c 7 /dev/zero; printf %16s "$HOSTNAME"; }} >"$3"
"""


@pytest.mark.parametrize("flock", [True, False])
def test_two_nodes_end_up_with_the_first_import(new_site, flock):
    site = new_site(flock=flock, cache_s=30)
    site.install("enroot", _IMPORT.format(board=site.board))
    cache = site.home / "cache"

    def fetch(node):
        image = "127.0.0.1:5000/app@sha256:" + "1" * 64
        argv = helper_argv("image", "fetch", "pyxis", image, str(cache), f"{cache}/tries/{node}.sqsh", "run")
        line = f"PATH=/usr/local/bin:/usr/bin {shell_line(argv)}"
        return subprocess.Popen([*site.enter(node), "bash", "-c", line], stdout=subprocess.PIPE, text=True)

    with fetch("n1") as first:
        wait_for(Path(site.board, "importing-n1").exists, "the first import")
        with fetch("n2") as second:
            expected = "waiting for another job" if flock else "cannot be locked"
            assert any(expected in line for line in second.stdout)
            wait_for(lambda: flock or Path(site.board, "importing-n2").exists(), "the second import")
            (site.board / "go-n1").touch()
            assert first.wait() == 0
            (site.board / "go-n2").touch()
            assert second.wait() == 0
    assert (site.board / "importing-n2").exists() != flock
    assert site.sh("n2", "tail -qc2 cache/tries/n1.sqsh cache/tries/n2.sqsh") == "n1n1"


def test_shards_take_turns_beside_one_server_in_one_extraction(on_pyxis):
    pyxis, project = on_pyxis("""
    one:
      image: IMAGE
      matrix: {conc: [1, 2, 3]}
      share: [conc]
      setup: {install: echo engine >/installed}
      services:
        server: {run: 'echo "$(cat /installed) $RANDOM$RANDOM"; sleep 300', ready: {log: engine}}
      run: echo "$conc $(cat /installed)" >"$SLURMGATE_OUT/own"
    """)
    project.run().expect(0)
    tries = sorted(project.out.glob("shards/*/attempt-1/try-1"))
    assert [(one / "out/own").read_text() for one in tries] == [f"{conc} engine\n" for conc in (1, 2, 3)]
    assert len({(one / "server.log").read_text().splitlines()[0] for one in tries}) == 1
    assert (pyxis.nodes_that_ran("create"), pyxis.containers()) == (["n1"], NO_CONTAINERS)
