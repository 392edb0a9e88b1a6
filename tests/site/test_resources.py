"""What a job may really use, where cgroups confine it and nodes have sockets and threads."""

import os

MEMORY = "SelectTypeParameters=CR_Core_Memory\nDefMemPerCPU=100"


def test_a_server_and_its_client_may_use_the_cores_of_their_gpus(new_site, project_on):
    project = project_on(new_site(conf=MEMORY), "ssh")
    project.suite("""
        serve:
          services:
            server: {gpus: 4, tasks: 1, run: 'nproc >> $MARKS; echo up; exec sleep 100', ready: {log: up}}
          steps: {bench: 'nproc >> $MARKS'}
        half:
          gpus: 2
          exclusive: true
          steps:
            plain: '[ $CUDA_VISIBLE_DEVICES = 0,1 ]'
            ranked: {tasks: 2, run: '[ $CUDA_VISIBLE_DEVICES = 0,1 ] && nproc >> $MARKS'}
        """)
    project.run().expect(0)
    cores = len(os.sched_getaffinity(0))
    assert project.marks == [str(cores)] * 4
    [held] = [record["resources"] for record in project.records() if record["job"] == "serve"]
    assert held == {"cpus": cores, "usable_cpus": cores, "memory_mb": 2000, "gpus": 4}


def test_a_hint_for_one_thread_leaves_each_rank_its_cores(new_site, project_on):
    site = new_site(cgroups=False, node="CPUs=8 Sockets=1 CoresPerSocket=4 ThreadsPerCore=2 RealMemory=2000")
    project = project_on(site, "login")
    project.suite("""
        step: &ranks
          tasks: 2
          exclusive: true
          srun: [--hint=nomultithread]
          run: echo $SLURM_CPUS_PER_TASK >> $MARKS
        job: {<<: *ranks, exclusive: false, gpus: 4, srun: [], sbatch: [--hint=nomultithread]}
        """)
    project.run().expect(0)
    assert project.marks == ["2"] * 4


def test_ranks_may_open_the_gpus_that_slurm_was_not_asked_for(site, project_on):
    project = project_on(site, "login")
    opened = "$(for gpu in /run/gpus/*; do cat $gpu 2>&1 | grep -q permitted || echo; done | wc -l)"
    run = f"set +o pipefail; echo $CUDA_VISIBLE_DEVICES {opened} >> $MARKS"
    project.job(run, {"gres": False}, gpus=2, nodes=2, tasks=1)
    project.run().expect(0)
    assert project.marks == ["0,1 2"] * 2


def test_the_memory_on_record_is_what_slurm_gave(site, project_on):
    project = project_on(site, "login")
    project.suite("""
        exclusive: {gpus: 1, exclusive: true, run: 'true'}
        all: {memory: 0, run: 'true'}
        flag: {sbatch: [--mem=0], run: 'true'}
        part: {memory: 300M, run: 'true'}
        """)
    project.run().expect(0)
    held = {record["job"]: record["resources"]["memory_mb"] for record in project.records()}
    assert held == {"exclusive": 2000, "all": 2000, "flag": 2000, "part": 300}
