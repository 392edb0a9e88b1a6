"""What the doctor finds on separate hosts, as a user without privileges."""

import pytest
from support.doctor import Diagnosis
from support.project import wait_for
from support.site.pyxis import Pyxis, installed_prefix

pytestmark = pytest.mark.site


def examine(project, jobs="one: {run: 'true'}", **pool):
    project.suite(jobs, **pool)
    running = project.start("doctor")
    wait_for(lambda: running.process.poll() is not None, "the doctor", patience_s=200)
    done = running.wait()
    return Diagnosis(done.code, done.stdout, done.stderr)


def test_a_healthy_site(site, project_on, way):
    found = examine(project_on(site, way))
    assert "0 failed, 0 not checked, 0 warnings" in found.out
    assert "and 500 MiB" in found.text("ok", "gpu share")
    assert "by a cgroup; proctrack/cgroup" in found.text("ok", "confinement")


def test_caches_that_outlast_every_wait_are_seen_past(new_site, project_on):
    site = new_site(cache_s=600, close_to_open=False)
    assert "0 failed, 0 not checked, 0 warnings" in examine(project_on(site, "login")).out


def test_a_workdir_that_hangs(new_site, project_on):
    site = new_site()
    passwd = site.folder / "etc/passwd"  # No login gets past a home that hangs.
    passwd.write_text(passwd.read_text().replace(f":{site.home}:", ":/tmp:"))
    project = project_on(site, "ssh")
    site.hang("login")
    assert "did not answer" in examine(project).only_failure("work folder")


def test_a_share_that_hangs_for_the_node(new_site, project_on):
    site = new_site(node_count=1, conf="KillWait=2\nUnkillableStepTimeout=5")
    site.hang("n1")
    found = examine(project_on(site, "ssh"))
    assert "stuck on n1" in found.only_failure("job")


def test_a_share_without_flock_and_apptainer_on_it(new_site, project_on):
    site = new_site(flock=False)
    site.install("apptainer", "#!/bin/sh\necho 1.4")
    project = project_on(site, "login")
    project.env["APPTAINER_TMPDIR"] = str(site.home / "tmp")
    found = examine(project, container="apptainer")
    assert found.code == 0
    assert "runs do without" in found.text("ok", "locks")
    assert "images has no flock" in found.text("warning", "locks")
    assert "APPTAINER_TMPDIR" in found.text("warning", "images")
    can_open_fuse = site.call("n1", ": </dev/fuse").code == 0
    assert ("--unsquash" in found.out) != can_open_fuse


def test_hidden_nodes(new_site, project_on):
    found = examine(project_on(new_site(conf="PrivateData=nodes"), "ssh"))
    assert (found.code, found.topics("warning")) == (0, ["gpu share"])


def test_a_partition_that_is_forced_to_share_and_caps_memory(new_site, project_on):
    partition = "PartitionName=forced Nodes=ALL OverSubscribe=FORCE:2 MaxMemPerCPU=200"
    project = project_on(new_site(conf=f"PreemptMode=SUSPEND,GANG\n{partition}"), "ssh")
    found = examine(project, "all: {run: 'true', memory: 0}", partition="forced", gres=False)
    assert found.topics("warning") == ["sharing", "sharing", "suite"]
    assert "share a GPU" in found.out and "gang scheduling" in found.out and "MaxMemPerCPU=200" in found.out
    assert "preemption may suspend" in examine(project, partition="main").text("warning", "sharing")


def test_gpus_that_slurm_does_not_count(new_site, project_on):
    site = new_site()
    for node in site.nodes:
        site.stop(node)
    site.stop("slurmctld")
    site.layout.slurm_conf.write_text(site.layout.slurm_conf.read_text().replace(" Gres=gpu:4", ""))
    site.start("slurmctld", *site.nodes)
    project, jobs = project_on(site, "ssh"), "one: {run: 'true', gpus: 1}"
    assert "`gres: false`" in examine(project, jobs, gpus_per_node=4).only_failure("partition")
    assert "`gres: false`" in examine(project, jobs).only_failure("suite")
    site.install("ls", '#!/bin/sh\n[ "$2" = /dev/kfd ] && echo /dev/kfd || exec /bin/ls "$@"')
    assert "has /dev/kfd" in examine(project).text("warning", "gpus")
    for way_out in ({"gres": False}, {"sbatch": ["--gres=none"]}):
        assert examine(project, jobs, gpus_per_node=4, **way_out).code == 0
        ranks = project_on(site, "login" if "gres" in way_out else "ssh")
        ranks.job(
            '[ "$CUDA_VISIBLE_DEVICES" = "$seen" ]',
            way_out,
            gpus=2,
            tasks=1,
            env={"seen": "0,1" * ("gres" in way_out)},
        )
        ranks.run().expect(0)


def test_pyxis_and_its_settings(new_site, project_on):
    installed_prefix()
    site = Pyxis(new_site(node_count=1)).site
    project = project_on(site, "ssh")
    found = examine(project, container="pyxis")
    assert "0 failed, 0 not checked, 0 warnings" in found.out
    assert "container_scope is global" in found.text("ok", "images")

    site.plugstack.write_text(site.plugstack.read_text().replace("=global", "=job use_squashfuse=1"))
    enroot = (site.plan.disk("n1") / "bin/enroot").read_text()
    site.install("enroot", enroot.replace("/tmp/enroot/data", f"{site.home}/enroot"))
    found = examine(project, container="pyxis")
    assert found.text("ok", "images").startswith("use_squashfuse")
    assert "ENROOT_DATA_PATH" in found.text("warning", "images")
