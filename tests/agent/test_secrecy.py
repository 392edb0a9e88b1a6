import base64
from urllib.parse import quote

import pytest

from slurmgate.agent.secrets.masking import Masker
from slurmgate.agent.secrets.secrecy import Secrecy

TOKEN = "tok/en+0123456789"
NAMES = """PGPASSWORD GH_PAT MYSQL_PWD DB_PASSWD DB_PASS SSHPASS OPENAI_APIKEY NPM_AUTH DOCKER_AUTH_CONFIG
    GPG_PASSPHRASE SLACK_WEBHOOK_URL CI_JOB_JWT REGISTRY_PSW npm_config__authToken"""


@pytest.mark.parametrize("name", NAMES.split())
def test_common_names(name):
    assert Secrecy({name: TOKEN}).parts == {name: {TOKEN}}


@pytest.mark.parametrize(
    "setting",
    [
        "MAX_NUM_TOKENS=unlimited",
        "TOKENIZER_MODE=mistral-common",
        "HF_TOKEN_PATH=/only/on/the/cluster",
        "SSH_AUTH_SOCK=/gone/agent.123",
        "PWD=/gone/folder",
        "OLDPWD=/gone/folder",
        "GIT_ASKPASS=/gone/askpass.sh",
        "GIT_AUTHOR_NAME=A. N. Author",
        "USE_AUTH=disabled",
        "WEBHOOK_CHANNEL=benchmarks",
        "SLURM_JWT=eyJhbGciOi.which.sbatch.needs",
        "IMAGE=docker://ubuntu:22.04@sha256:0123456789abcdef",
        "IMAGE=docker://ubuntu:jammy@sha256:0123456789abcdef",
        "REPO=git+ssh://git@example.org:22/a/b.git@main",
        "REPO=https://example.org:8443/@scope/package",
        "REPO=http://[::1]:8000/a@b",
        "INDEX=https://ci:${PASSWORD}@example.org",
        "API=http://example.org/v1?max_tokens=123456789",
    ],
)
def test_settings(setting):
    name, _, value = setting.partition("=")
    assert Secrecy({name: value}).variables == {}


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        ("postgres://app:hunter2hunter2@db/x", "postgres://app:***@db/x"),
        ("redis://:hunter2@hunter2@db:6379", "redis://:***@db:6379"),
        ("amqp://app:hunter2/hunter2@mq/x", "amqp://app:***@mq/x"),
        ("postgres://postgres:postgres@db/postgres", "postgres://***/postgres"),
        ("mysql://app:password@db/password", "mysql://***/password"),
        ("http://a http://u:pw@b/simple", "http://a http://***/simple"),
        ("https://ghp_0123456789abcdefghij@example.org/a", "https://***@example.org/a"),
        (
            "https://example.org/a?b=c&private_token=hunter2hunter2",
            "https://example.org/a?b=c&private_token=***",
        ),
        ("Server=db;Password=hunter2hunter2;Port=1", "Server=db;Password=***;Port=1"),
    ],
)
def test_credentials_that_no_other_variable_holds(value, shown):
    secrecy = Secrecy({"WHERE": value})
    assert secrecy.variables == {"WHERE": value}
    assert Masker(secrecy.values).mask_text(value) == shown


def test_a_password_is_also_masked_as_its_reader_has_it():
    assert "p@ss/w0rd!" in Secrecy({"DB": "mysql://app:p%40ss%2Fw0rd!@db"}).values


@pytest.mark.parametrize(
    "holder",
    [f"--header {TOKEN}", "x?y=tok%2Fen%2B0123456789", base64.b64encode(f"u:{TOKEN}".encode()).decode()],
)
def test_a_variable_that_holds_another_is_one_even_if_excused(holder):
    assert Secrecy({"A": TOKEN, "B": holder}, ["A"], ["B"]).parts["B"] == {TOKEN}


def test_a_password_from_a_url_is_one_under_any_name():
    assert Secrecy({"DB": "pg://app:hunter2hunter2@db", "P": "hunter2hunter2"}).parts["P"] == {
        "hunter2hunter2"
    }


def test_a_plain_password_does_not_take_the_login_with_it():
    environ = {"PGPASSWORD": "postgres", "USER": "postgres", "PATH": "/usr/lib/postgresql/bin:/bin"}
    assert list(Secrecy(environ).variables) == ["PGPASSWORD"]


def test_not_secrets_come_from_both_places_and_yield_to_what_is_named():
    environ = {f"{letter}_TOKEN": letter * 9 for letter in "ABCD"} | {"DB": "pg://ci:test@db"}
    environ["SLURMGATE_NOT_SECRETS"] = "A_TOKEN, DB,C_TOKEN"
    assert sorted(Secrecy(environ, ["C_TOKEN"], ["B_TOKEN"]).variables) == ["C_TOKEN", "D_TOKEN"]


@pytest.mark.parametrize(
    ("secret", "choices"),
    [
        ("Zk3+vQ9xT1/mB7wLp2Ae4g==", ["", "+", "/", "=", "+/", "+=", "/="]),
        ("Zk3+v/Q=9 x!T$1:m@B%7w^L", ["", " +", "!$%+", "$+=", "!$+=:", ":/", "!$%+/:=@^"]),
    ],
)
def test_a_secret_with_only_some_signs_escaped(secret, choices):
    masker = Masker([secret])
    for kept in choices:
        assert masker.mask_text(f"pg://app:{quote(secret, safe=kept)}@db") == "pg://app:***@db"
    other = quote(secret.replace("Q", "R"), safe="+")
    assert masker.mask_text(other) == other
