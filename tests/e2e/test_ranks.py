"""From a node that starts no rank, and from killed background work, to the record."""

from support.spank import broken_nodes_plugin, needs_spank


@needs_spank
def test_ranks_that_never_ran_are_the_clusters_fault(slurm):
    slurm.job("true", nodes=2, tasks=2, env={"BROKEN_NODES": "1"}, retry=0, pool={"file_wait": "0.3s"})
    with broken_nodes_plugin(slurm.cluster):
        slurm.run().expect(75)
    error, [step] = slurm.error, slurm.record["steps"]
    assert (error["type"], error["blame"], error["retriable"]) == ("JobLaunchFailed", "infra", True)
    assert f"ranks 2-3 of 4 on {error['node']} " in error["message"]
    assert (step["status"], step["ranks_owed"], step["ranks_passed"]) == ("failed", 4, 2)


def test_late_output_gives_its_metric_and_killed_work_its_warning(local):
    local.job(
        "sleep 300 & exec > >(sleep 0.6; cat); echo speed 42", metrics=[{"regex": r"speed (?P<speed>\d+)"}]
    )
    warning = "step run left background work running, which was killed: sleep 300"
    assert warning in local.run().expect(0).stderr
    record = local.record
    assert (record["warnings"], record["metrics"][0]["value"]) == ([warning], 42)


def test_ranks_get_all_the_gpus_that_were_asked_for_in_all(slurm):
    run = 'set -- $(tr , " " <<< "$CUDA_VISIBLE_DEVICES"); echo gpus=$#'
    read = {"regex": r"gpus=(?P<gpus>\d+)", "reduce": "sum"}
    slurm.job(
        run, nodes=2, tasks=1, sbatch=["--gpus=11"], metrics=[read], checks=[{"metric": "gpus", "min": 11}]
    )
    slurm.run().expect(0)
