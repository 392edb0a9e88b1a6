"""A filter that matches nothing is named, also beside one that matches."""

from support.project import Project
from support.runs import manifest_of, metric, planned, record_of, store


def test_baseline_names_a_mistyped_selection_and_metric(tmp_path):
    project, manifest = Project(tmp_path), manifest_of(shard := planned("a"))
    store(project.out, record_of(manifest, shard, metrics=[metric("speed", 1)]))
    command = ("baseline", project.out, "--select", "bench", "--metric", "spe*")
    assert "warning" not in project.call(*command).expect(0).stderr
    assert project.call(*command, "--select", "bnech", "--metric", "sped").expect(0).stderr.splitlines()[
        :2
    ] == [
        "warning: --select 'bnech' matches no job or shard",
        "warning: --metric 'sped' matches no metric",
    ]
