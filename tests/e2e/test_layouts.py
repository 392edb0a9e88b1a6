"""A disaggregated layout on several nodes of real Slurm."""

import json

SUITE = """
serve:
  matrix: {n: [1, 2]}
  share: n
  services:
    etcd:
      run: echo "up on $SLURMD_NODENAME $PORT $PORT_PEER"; sleep 300
      node: infra
      ports: peer
      ready: {log: up}
    prefill:
      run: |
        finish() { sleep "$((RANK * 3)).5"; touch "$SLURMGATE_OUT/profile-$RANK"; exit; }
        trap finish INT
        echo "up on $SLURMD_NODENAME $ETCD"; touch "$SLURMGATE_OUT/registered"; sleep 300
      nodes: 2
      gpus: 4
      exclusive: true
      after: []
      env: {ETCD: '${services.etcd.ports.peer}'}
      ready: {run: 'test -e "$SLURMGATE_OUT/registered"'}
      stop: {signal: INT, grace: 2m}
    decode:
      run: echo "up on $SLURMD_NODENAME $SLURM_LABELIO"; sleep 300
      gpus: 4
      srun: [--label]
      ready: {log: up}
  files:
    router.json: {port: '${services.etcd.port}', prefill: '${services.prefill.urls}'}
  run: cp "$SLURMGATE_FILES/router.json" "$SLURMGATE_OUT"; echo "$PREFILL_URL"
"""


def test_replicas_keep_to_their_nodes_know_each_other_and_get_their_grace(ssh):
    """Rank 1 takes longer than it would be given, had it lost touch with the first node after one shard."""
    ssh.suite(SUITE, gpus_per_node=8)
    ssh.run().expect(0)
    (folder,) = ssh.out.glob("shards/serve-2-*/attempt-1/try-1")

    def said(name):
        lines = (folder / f"{name}.log").read_text().splitlines()
        return [line.split("up on ")[1].split() for line in lines if "up on " in line]

    (etcd,), prefill, (decode,) = said("etcd"), said("prefill"), said("decode")
    assert len({etcd[0], decode[0], *(node for node, _ in prefill)}) == 4
    assert [port for _, port in prefill] == [etcd[2]] * 2
    assert (folder / "decode.log").read_text().startswith("0: up")
    expected = {"port": int(etcd[1]), "prefill": (folder / "run.log").read_text().split()}
    assert json.loads((folder / "out/router.json").read_text()) == expected
    assert sorted(path.name for path in folder.glob("out/profile-*")) == ["profile-0", "profile-1"]
    assert json.loads((folder.parent / "job_event.json").read_text())["warnings"] == []


def test_srun_flags_cannot_take_a_replicas_nodes_and_other_counts_of_ranks_are_a_warning(slurm):
    def job(flags, **keys):
        server = {"run": "echo up; sleep 300", "ready": {"log": "up"}, **keys}
        return json.dumps({"run": "true", "cpus": 1, "srun": flags, "services": {"w": server}})

    jobs = {
        "halved": job([], nodes=2, srun=["--ntasks=1"]),
        "refused": job(["--nodes=1"], nodes=2),
        "fewer": job(["--ntasks=1"], tasks=2),
    }
    slurm.suite("\n".join(f"{name}: {one}" for name, one in jobs.items()))
    slurm.run().expect(1)
    fewer, halved, refused = sorted(slurm.records(), key=lambda record: record["shard"])
    assert fewer["outcome"] == "success"
    assert fewer["warnings"] == ["srun ran service w with 1 ranks, where the suite asks for 2"]
    assert (halved["error"]["type"], len(halved["tries"])) == ("ServiceFailed", 1)
    assert "has no rank on" in halved["error"]["message"]
    assert "`srun` has --ntasks=1" in halved["error"]["message"]
    assert "before srun had started it; `srun` has --nodes=1" in refused["error"]["message"]
