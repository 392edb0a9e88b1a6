from support.runs import check, manifest_of, metric, planned, record_of, store

from slurmgate.model.record import make_error
from slurmgate.reports.console import describe_failure, describe_run
from slurmgate.reports.gather import gather


def test_a_small_pass_shows_its_metrics_and_checks(tmp_path):
    manifest = manifest_of(*(planned(f"s-{size}", point={"size": size}, checks=1) for size in (1, 64)))
    for shard, speed in zip(manifest["shards"], (12.3456, 12345.6), strict=True):
        details = {"metrics": [metric("speed", speed, "MB/s")], "checks": [check("speed", speed, True)]}
        store(tmp_path, record_of(manifest, shard, **details))
    assert describe_run(gather(manifest, tmp_path)).splitlines() == [
        "job    point    result  time   speed (MB/s)  checks",
        "bench  size=1   passed  7m30s  12.35         1/1",
        "bench  size=64  passed  7m30s  12,346        1/1",
        "",
        "PASSED nightly: 2 of 2 shards passed; 2 of 2 checks passed",
    ]


def test_a_failure_ends_with_its_cause_its_lines_and_the_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    manifest = manifest_of(planned("a", point={"tp": 8}))
    error = make_error("run", "JobFailed", "exit 1", evidence="try-1/run.log", line_number=2, cause="gpu_oom")
    record = record_of(manifest, manifest["shards"][0], error)
    folder = store(tmp_path, record, log="loading\nCUDA out of memory\nexiting\n")
    assert describe_failure(record, folder).splitlines() == [
        "FAILED a  (tp=8)",
        "  stage  run",
        "  error  JobFailed: exit 1",
        "  cause  gpu_oom",
        "  blame  user (the workload's fault)",
        "    1 | loading",
        "  > 2 | CUDA out of memory",
        "    3 | exiting",
        "  read   shards/a/attempt-1/try-1/run.log:2",
    ]


def test_text_commands_neither_the_terminal_nor_the_runner(tmp_path):
    text = "::error::a\n::error::b \x1b[2J\x1b]0;title\x07\x08\x9b\u202e ##[error]c\r::error::d"
    manifest = manifest_of(planned("a", text, point={"x": text}), suite=text)
    error = make_error("run", "JobFailed", text, evidence="try-1/run.log")
    store(tmp_path, record_of(manifest, manifest["shards"][0], error, warnings=[text]), log=text)
    lines = describe_run(gather(manifest, tmp_path)).split("\n")
    assert any("2 | ::error::" in line for line in lines)
    assert all(line.isprintable() and "##[" not in line and line.lstrip()[:2] != "::" for line in lines)


def test_many_failures_are_grouped(tmp_path):
    manifest = manifest_of(*(planned(f"s-{index}") for index in range(3000)))
    store(tmp_path, record_of(manifest, manifest["shards"][-1], make_error("run", "JobFailed", "exit 6")))
    text = describe_run(gather(manifest, tmp_path))
    assert text.index("JobFailed: exit 6") < text.index("and 2,998 more with NoRecord")
    assert len(text.splitlines()) < 30


def test_further_failed_checks_are_told_in_short():
    manifest = manifest_of(planned("a"))
    checks = [check(name, 9.5, False, f"{name} is 9.5, too high. Accept it, or mend it") for name in "xyz"]
    error = make_error("collect", "CheckFailed", checks[0]["reason"])
    record = record_of(manifest, manifest["shards"][0], error, job_passed=True, checks=checks)
    assert "  checks y is 9.5, too high; z is 9.5, too high" in describe_failure(record, None).splitlines()
