"""`shell` and `--hold` where the nodes are hosts of their own, with cgroups and a share that lags."""

import json

from support.project import wait_for
from support.site.pyxis import IMAGE, Pyxis, installed_prefix


def held(project):
    running = project.start_run("--hold", "10m")
    wait_for(lambda: "let it go:" in running.stderr or running.process.poll() is not None, "the hold")
    assert "let it go:" in running.stderr, running.stderr
    return running


def printed(project, script, *flags):
    return project.call("shell", project.out, *flags, "--", "bash", "-c", script).expect(0).stdout


def test_a_failed_check_is_held_and_a_replica_is_entered_on_its_node(site, project_on, way):
    project = project_on(site, way)
    project.job(
        """echo '{"score": 1}' > "$SLURMGATE_OUT/result.json" """,
        nodes=2,
        gpus=2,
        services={"web": {"run": "echo up; sleep 600", "ready": {"log": "up"}, "replicas": 4, "gpus": 1}},
        metrics=[{"file": "result.json", "format": "json"}],
        checks=[{"metric": "score", "min": 5}],
    )
    running = held(project)
    where = "echo $(uname -n) $CUDA_VISIBLE_DEVICES"
    assert printed(project, where) == "n1 0,1\n"
    mend = """echo '{"score": 9}' > "$SLURMGATE_OUT/result.json" """
    assert printed(project, f"{mend}; {where}", "--service", "web-3") == "n2 1\n"
    project.call("release", project.out).expect(0)
    running.wait().expect(1)
    assert json.loads(project.beside_record("try-1/out/result.json").read_text()) == {"score": 1}
    assert json.loads(project.beside_record("try-1/held/out/result.json").read_text()) == {"score": 9}
    project.await_empty_queue()


def test_a_shell_is_in_the_pyxis_container_that_the_steps_used(new_site, project_on):
    installed_prefix()
    pyxis = Pyxis(new_site())
    project = project_on(pyxis.site, "ssh")
    steps = {"install": "echo 7 > /installed", "use": {"run": "exit 3", "env": {"MODE": "ours"}}}
    runtime = {"runtime": "pyxis", "options": ["--container-writable"]}
    project.suite(f"one: {json.dumps({'image': IMAGE, 'steps': steps})}", container=runtime)
    running = held(project)
    assert printed(project, "echo $(cat /version /installed) $MODE $KEPT") == "one7 ours from-image\n"
    project.call("release", project.out).expect(0)
    running.wait().expect(1)
    project.await_empty_queue()
    assert (pyxis.nodes_that_ran("create"), pyxis.containers()) == (["n1"], {"n1": [], "n2": []})
