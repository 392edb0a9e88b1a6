"""`share` on separate hosts, with cgroups and a share that lags."""

SUITE = """
serve:
  matrix: {conc: [1, 2, 3, 4]}
  share: [conc]
  nodes: 2
  services:
    front: {run: 'sleep 300', node: first}
    worker:
      node: second
      run: |
        echo "start $SLURMD_NODENAME" >> "$MARKS"; echo rows > "$SLURMGATE_OUT/served.csv"; echo up
        while sleep 0.05; do
          [ -e "$GATE.asked" ] || continue
          read -r conc < "$GATE.asked"; rm "$GATE.asked"; [ "$conc" != 3 ] || exit 5
          echo "$conc" >> "$SLURMGATE_OUT/served.csv"; echo "served=$conc"; touch "$GATE.$conc"
        done
      ready: {log: up}
  steps:
    ranks: {tasks: 1, run: 'setsid sleep 777 >/dev/null 2>&1 &'}
    ask: echo "$conc" > "$GATE.new"; mv "$GATE.new" "$GATE.asked"; until [ -e "$GATE.$conc" ]; do sleep 0.05; done
  metrics:
    - {regex: 'served=(?P<served>\\d+)', file: worker.log, reduce: sum}
    - {format: csv, file: served.csv, reduce: sum}
"""  # noqa: E501


def test_a_service_on_another_node_serves_each_shard_its_own_results(site, project_on, way):
    project = project_on(site, way)
    project.suite(SUITE)
    project.run().expect(1)
    assert project.marks == ["start n2"] * 2
    for record in project.records():
        conc, found = record["point"]["conc"], {one["name"]: one["value"] for one in record["metrics"]}
        if conc == 3:
            assert (record["error"]["type"], record["error"]["exit_code"]) == ("ServiceFailed", 5)
        else:
            assert (record["error"], found["served"], found["rows"]) == (None, conc, conc)
    assert not site.live_jobs()
