"""A binary file is not masked, so no report may quote it."""

import pytest

from slurmgate.model.record import make_error
from slurmgate.reports.logs import log_excerpt


@pytest.mark.parametrize(
    ("name", "encoding", "is_quoted"),
    [("out/r.csv", "utf-8", True), ("out/r.csv", "utf-16", False), ("out/r.log", "utf-16", False)],
)
def test_only_text_is_quoted(tmp_path, name, encoding, is_quoted):
    (tmp_path / "try-1/out").mkdir(parents=True)
    (tmp_path / "try-1" / name).write_text("token,1\n", encoding)
    error = make_error("collect", "ResultInvalid", "bad", evidence=f"try-1/{name}", line_number=1)
    assert bool(log_excerpt(error, tmp_path)) == is_quoted
