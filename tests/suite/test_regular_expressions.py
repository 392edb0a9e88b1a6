import random
import re

import pytest
from support.suites import job

from slurmgate.metrics.reading.patterns import matches
from slurmgate.suite import patterns

pytestmark = pytest.mark.filterwarnings("error")
USES = [
    "fail_on: ['{}']",
    "metrics: [{{regex: '{}(?P<n>1)'}}]",
    "signatures: [{{regex: '{}', blame: infra}}]",
    "services: {{s: {{run: x, ready: {{log: '{}'}}}}}}",
]


@pytest.mark.parametrize(
    ("pattern", "advice"),
    [
        ("n[:digit:]", "write [[:digit:]]"),
        ("[[:digits:]]", "the classes are alnum"),
        ("[a-z&&[^aeiou]]", "write a lookahead"),
        (r"[\w--[0-9]]", "write a lookahead"),
        ("(?:error){e<=1}", "list the spellings"),
        (r"\p{L}", "such as [[:alpha:]]"),
        (r"[\p{L}]", "such as [[:alpha:]]"),
        ("(?<name>a)", "(?P<name>...)"),
        ("(?V1)a", "Python has no (?V"),
        ("(?f)a", "the flags are"),
        ("a (?x) b", "at the start"),
        ("*** error", r"write \* for the character"),
        ("[error", r"write \[ for the character"),
        (r"(a)\3", "no group"),
        (r"\x1b\[31mFAIL", "leave the code out"),
        (r"done\r\n", r"write ^, $ or \n"),
        ("(?<=a{2000})b", "1,024 characters at most"),
    ],
)
def test_a_refusal_says_where_and_what_to_write(bench, pattern, advice):
    for use in USES:
        for written, environ in ((pattern, {}), ("${SIGN}", {"SIGN": pattern})):
            message = bench.refusal(job("run: x", use.format(written)), environ)
            assert message.startswith("s.yaml:5: ")
            assert advice in message


@pytest.mark.parametrize(
    "pattern",
    ["[[:digit:]]+", "[[]a[|&&]", "a{e}", "a++(?>b)", "^(?i)a", r"a\r?\n", r"(\x1b\[0m)?a", r"[^\r\n]"],
)
def test_what_has_one_meaning_is_kept_as_written(bench, pattern):
    text = job("run: x", *(use.format(pattern) for use in USES))
    assert bench.resolve(text)[0].config["workload"]["fail_on"][0]["regex"] == pattern


def test_a_check_finds_its_direction_through_any_pattern(bench):
    source = "metrics: [{regex: '(?P<n>[[:digit:]]++)', better: lower}]"
    config = bench.resolve(job("run: x", source, "checks: [{metric: n, regression: 3%}]"))[0].config
    assert config["checks"][0]["better"] == "lower"


def test_a_harmless_signature_is_about_one_line(bench):
    message = bench.refusal(job("run: x", r"signatures: [{regex: 'a\nb', harmless: true}]"))
    assert message.startswith("s.yaml:5: a harmless signature is about one line")


def test_any_text_is_refused_or_can_be_used(tmp_path):
    rng, log, used = random.Random(0), tmp_path / "log", 0
    log.write_text("a1 [b]\n")
    pieces = [
        *r"ab1()[]{}^$|*+?\-&~#,:<>=!. ",
        "(?",
        "(?:",
        "(?>",
        "(?x)",
        "(?i)",
        "[:digit:]",
        r"\1",
        "(?(1)",
    ]
    for _ in range(5000):
        text = "".join(rng.choices(pieces, k=rng.randint(1, 7)))
        try:
            expression = patterns.checked(text)
        except ValueError:
            continue
        used += 1
        found = [match[0] for match, _ in matches(text, log)]
        expected = [match[0] for match in re.finditer(expression.regex, "a1 [b]\n") if match.start() < 7]
        assert found == expected or "\n" in "".join(expected), text
    assert used > 1000
