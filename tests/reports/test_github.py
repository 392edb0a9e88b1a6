import io

import pytest
from support.runs import manifest_of, planned, record_of, store

from slurmgate.model.record import make_error
from slurmgate.reports.github import annotations, mask_commands, relayed
from slurmgate.reports.publish import summarize

GITHUB = {"GITHUB_ACTIONS": "true"}


def records_with(*errors):
    manifest = manifest_of(*(planned(f"s-{index}") for index in range(len(errors))))
    return [
        record_of(manifest, shard, error) for shard, error in zip(manifest["shards"], errors, strict=True)
    ]


def test_an_annotation_is_escaped():
    error = make_error("run", "JobFailed", "100%0A done\n::warning::no\r")
    assert annotations(records_with(error)) == [
        "::error title=run::JobFailed: 100%250A done%0A::warning::no "
    ]


def test_each_of_a_few_failures_has_its_own():
    error = make_error("run", "JobFailed", "exit 6")
    expected = [f"::error title=run::JobFailed: exit 6 [s-{index}]" for index in range(1, 11)]
    assert annotations(records_with(None, *[error] * 10)) == expected


def test_many_failures_are_grouped_by_cause():
    errors = [make_error("run", "JobFailed", "x" * 9000, cause=f"cause_{index % 12}") for index in range(120)]
    lines = annotations(records_with(*errors))
    assert len(lines) == 10
    assert all("[10 shards: s-" in line and len(line) < 4096 for line in lines[:9])
    assert lines[9].startswith("::error title=summary::30 more failed")


def test_masks_are_escaped_and_never_short():
    assert mask_commands(["a%b\nc-d", "1", ""]) == ["::add-mask::a%25b%0Ac-d"]


def test_the_relay_ends_on_a_line_of_its_own_whatever_happens():
    stream = io.StringIO()
    with pytest.raises(KeyError), relayed(stream, GITHUB):
        stream.write("::error::half a line")
        raise KeyError
    start, text, end = stream.getvalue().splitlines()
    token = start.removeprefix("::stop-commands::")
    assert (len(token), text, end) == (32, "::error::half a line", f"::{token}::")


def test_there_is_no_relay_elsewhere():
    stream = io.StringIO()
    with relayed(stream, {}):
        stream.write("text")
    assert stream.getvalue() == "text"


@pytest.fixture
def runner(tmp_path):
    return GITHUB | {"GITHUB_OUTPUT": str(tmp_path / "output"), "GITHUB_STEP_SUMMARY": str(tmp_path / "step")}


@pytest.mark.parametrize(("reported", "status", "errors"), [(True, "success", 0), (False, "failure", 1)])
def test_the_step_gets_the_summary_and_the_status(tmp_path, capsys, runner, reported, status, errors):
    manifest = manifest_of(planned("a"))
    if reported:
        store(tmp_path, record_of(manifest, manifest["shards"][0]))
    (tmp_path / "output").write_text("earlier=1\n")
    summarize(manifest, tmp_path, tmp_path, environ=runner)
    assert (tmp_path / "output").read_text() == f"earlier=1\nstatus={status}\n"
    assert (tmp_path / "step").read_bytes().strip() == (tmp_path / "summary.md").read_bytes().strip()
    assert capsys.readouterr().err.count("::error title=collect::NoRecord: ") == errors


def test_a_step_summary_that_is_nearly_full_stays_within_the_limit(tmp_path, runner):
    (tmp_path / "step").write_text("x" * (2**20 - 600))
    summarize(manifest_of(*(planned(f"s-{n}") for n in range(50))), tmp_path, tmp_path, environ=runner)
    assert (tmp_path / "step").stat().st_size <= 2**20
    assert "nightly failed" in (tmp_path / "step").read_text("utf-8")


def test_an_inner_call_says_nothing_to_github(tmp_path, capsys, runner):
    summarize(manifest_of(planned("a")), tmp_path, tmp_path, environ=runner, annotate=False)
    assert capsys.readouterr() == ("", "")
    assert not (tmp_path / "output").exists()
