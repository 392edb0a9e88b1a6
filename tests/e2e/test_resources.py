"""A job gets the machine that it asked for. The lab's nodes have 16 CPUs and 8 GPUs."""

import json

SEES = "echo $SLURMGATE_SHARD sees $CUDA_VISIBLE_DEVICES >> $MARKS"


def test_a_job_has_its_share_and_its_habits_hold(slurm):
    slurm.suite(f"""
        share:
          gpus: 2
          steps:
            ranks: {{tasks: 2, run: '[ $SLURM_CPUS_PER_TASK = 2 ] && [ $SLURM_CPU_BIND_TYPE = none ]'}}
        half:
          gpus: 4
          exclusive: true
          steps:
            plain: '[ $CUDA_VISIBLE_DEVICES = 0,1,2,3 ]'
            ranked: {{tasks: 1, run: '[ $CUDA_VISIBLE_DEVICES = 0,1,2,3 ]'}}
        own:
          nodes: 2
          gpus: 4
          run: |
            [ "$SLURM_TASKS_PER_NODE" = '8(x2)' ]
            [ "$(srun --ntasks-per-node=4 printenv SLURM_NTASKS | grep -c 8)" = 8 ]
        by-sbatch: {{gpus: 2, tasks: 2, sbatch: [--ntasks-per-gpu=1], run: {SEES}}}
        by-srun: {{gpus: 2, tasks: 2, srun: [--ntasks-per-gpu=1], run: {SEES}}}
        """)
    calls = slurm.count_calls("sacctmgr", "sbatch")
    slurm.run().expect(0)
    held = {record["job"]: record["resources"] for record in slurm.records()}
    assert [(held[job]["cpus"], held[job]["gpus"]) for job in ("share", "half")] == [(4, 2), (16, 4)]
    assert len(set(slurm.marks)) == 4 and not any("," in mark for mark in slurm.marks)
    ids = [record["slurm_job_id"] for record in slurm.records()]
    assert sorted(call.split()[0] for call in calls()) == [
        "sacctmgr",
        *["sbatch"] * len({job.partition("_")[0] for job in ids}),
    ]
    assert "4 CPUs" in (slurm.out / "report.html").read_text()


def test_a_limit_below_the_share_does_not_keep_the_job_from_running(slurm):
    slurm.cluster.run("sacctmgr", "-i", "modify", "qos", "normal", "set", "MaxTRESPerUser=cpu=5")
    slurm.job("true", gpus=8)
    slurm.run().expect(0)
    assert slurm.record["resources"]["cpus"] == 5
    assert "QOS or association limit" in slurm.record["warnings"][0]


def test_gpus_that_slurm_does_not_count_come_with_the_whole_node(slurm):
    steps = {
        "plain": '[ "$CUDA_VISIBLE_DEVICES $SLURM_CPUS_ON_NODE" = "0,1,2 16" ]',
        "ranked": {"tasks": 2, "run": '[ "$CUDA_VISIBLE_DEVICES" = 0,1,2 ]'},
    }
    slurm.suite(f"one: {json.dumps({'gpus': 3, 'steps': steps})}", gres=False)
    calls = slurm.count_calls("sbatch")
    slurm.run().expect(0)
    assert "--exclusive" in calls()[0] and "--gres" not in calls()[0]
    assert slurm.record["resources"]["memory_mb"] == 4000


def test_a_job_with_fewer_gpus_than_planned_does_not_pass(slurm):
    slurm.suite("""
        enough: &served
          gpus: 4
          sbatch: [--gres=gpu:4]
          services:
            s: {gpus: 2, replicas: 2, tasks: 1, run: 'echo up; exec sleep 100', ready: {log: up}}
          run: 'true'
        half: {<<: *served, sbatch: [--gres=gpu:2]}
        narrowed: {<<: *served, srun: [--gres=gpu:2]}
        none: {gpus: 1, sbatch: [--gres=none], run: 'true'}
        """)
    slurm.run().expect(1)
    errors = {record["job"]: record["error"] for record in slurm.records()}
    assert errors["enough"] is None
    assert "needs 4 GPUs a node and was given 2" in errors["half"]["message"]
    assert "needs 1 GPU a node and was given 0" in errors["none"]["message"]
    [log] = slurm.out.glob("shards/narrowed-*/*/try-1/s-1.log")
    assert errors["narrowed"] and "s-1 needs 4 GPUs on its node" in log.read_text()


def test_ranks_meet_on_the_node_of_rank_0_whatever_order_slurm_has(slurm):
    slurm.wrap("scontrol", 'real "$@" | sed -E "s/^(NodeName=(\\w+))/\\1 NodeAddr=\\2/"')
    slurm.wrap(
        "srun",
        """
        [[ $* = *--distribution=block* ]] || exec $REAL "$@"
        order=$($(dirname $REAL)/scontrol show hostnames | tac | paste -sd,)
        for word; do
          case $word in
            --nodes=*|--nodelist=*) ;;
            --distribution=block) words+=(--distribution=arbitrary --nodelist=$order) ;;
            *) words+=("$word") ;;
          esac
        done
        exec $REAL "${words[@]}"
        """,
    )
    slurm.job("echo $RANK $SLURMD_NODENAME $MASTER_ADDR >> $MARKS", nodes=2, tasks=1)
    slurm.run().expect(0)
    (_, first, master), (_, second, same) = map(str.split, slurm.marks)
    assert first > second and master == same == first
