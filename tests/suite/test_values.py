import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slurmgate.suite import values
from slurmgate.suite.flags import SBATCH, SRUN


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("90s", 90),
        ("1h30m", 5400),
        ("1.5s", 1.5),
        ("2d", 172800),
        ("500ms", 0.5),
        ("30", 1800),
        ("4:00", 240),
        ("1:30:00", 5400),
        ("1-2", 93600),
        ("1-2:03", 93780),
        ("1-2:03:04", 93784),
        ("0", None),
        ("UNLIMITED", None),
    ],
)
def test_time_limits(text, seconds):
    assert values.time_limit(text) == seconds


@pytest.mark.parametrize("text", ["", "10", "-5s", "1x", "0s", "1h30", "m", "1:00"])
def test_a_duration_needs_its_unit(text):
    with pytest.raises(ValueError, match="duration"):
        values.duration(text)


@pytest.mark.parametrize(
    ("text", "mb"), [("500", 500), ("4G", 4096), ("1.5GiB", 1536), ("1t", 2**20), ("1K", 1), ("0", 0)]
)
def test_memory(text, mb):
    assert values.megabytes(text) == mb


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("8", 8),
        ("-2", -2),
        ("0.5", 0.5),
        ("1.0", 1.0),
        ("3.10", "3.10"),
        ("010", "010"),
        ("1e3", "1e3"),
        ("nan", "nan"),
        ("-0", "-0"),
        ("9" * 20, "9" * 20),
        ("no", "no"),
    ],
)
def test_a_number_only_where_the_spelling_survives(text, value):
    assert repr(values.scalar(text)) == repr(value)


@settings(derandomize=True, deadline=None, database=None)
@given(st.text("0123456789.-+e_", max_size=8))
def test_every_scalar_gives_its_text_back(text):
    assert str(values.scalar(text)) == text


def test_a_regression_threshold_is_never_guessed():
    assert values.share("3%") == values.share("0.03") == 0.03
    with pytest.raises(ValueError, match="percentage"):
        values.share("3")


@pytest.mark.parametrize(
    "flag",
    [
        "--job-name=x",
        "--job=x",
        "--job-name x",
        "-Jx",
        "-J x",
        "-o/dev/null",
        "--out=x",
        "--array=1-3",
        "-a1",
        "--requeue",
        "--req",
        "--wait",
        "-W",
        "-vW",
        "--wrap=true",
        "--export=NONE",
        "--export-file=x",
        "--error=x",
        "-ex",
        "--chdir=/",
        "-D/",
        "--parsable",
        "--quiet",
        "-Q",
        "--test-only",
        "--test",
        "--help",
    ],
)
def test_sbatch_flags_that_defeat_ours_are_refused(flag):
    with pytest.raises(ValueError, match="would defeat"):
        SBATCH.parse(flag)


@pytest.mark.parametrize(
    "flag", ["script.sh", ":", "--", "--mem=1G\n--wait", "--exclusive --wait", "-C ib -W"]
)
def test_an_item_is_one_flag(flag):
    with pytest.raises(ValueError, match="one flag per item"):
        SBATCH.parse(flag)


@pytest.mark.parametrize(
    ("flag", "argument"),
    [
        ("--wait-all-nodes=1",) * 2,
        ("--exclusive",) * 2,
        ("--no-requeue",) * 2,
        ("-CJoW",) * 2,
        ("--comment=a -b",) * 2,
        ("--constraint ib", "--constraint=ib"),
        ("-C ib", "-Cib"),
    ],
)
def test_other_flags_become_one_argument(flag, argument):
    assert SBATCH.parse(flag) == argument


def test_srun_has_its_own_letters():
    assert SRUN.parse("--mpi=pmix") == "--mpi=pmix"
    with pytest.raises(ValueError, match="--output"):
        SRUN.parse("-lofile")


def test_a_line_may_hold_emoji_but_no_hidden_character():
    assert values.one_line("repair 👨\u200d🔧") == "repair 👨\u200d🔧"
    with pytest.raises(ValueError, match=r"invisible character U\+200B"):
        values.one_line("batch\u200b")
