"""What ssh makes of our options together with the user's."""

import os
import shutil
import subprocess

import pytest

from slurmgate.hosts.ssh import plan_login


@pytest.mark.skipif(not shutil.which("ssh"), reason="ssh is not installed")
@pytest.mark.parametrize(
    ("config", "options", "expected"),
    [
        ("", [], {"connecttimeout 10", "serveraliveinterval 5", "batchmode yes"}),
        ("ConnectTimeout 90\nServerAliveInterval 60", [], {"connecttimeout 90", "serveraliveinterval 60"}),
        (
            "ServerAliveCountMax 9",
            ["-o", "ServerAliveInterval=0"],
            {"serveralivecountmax 9", "serveraliveinterval 0"},
        ),
        ("RequestTTY force\nRemoteCommand tmux\nStdinNull yes", [], {"requesttty false", "stdinnull no"}),
    ],
)
def test_the_users_settings_win_unless_the_session_cannot_work_with_them(tmp_path, config, options, expected):
    (tmp_path / "config").write_text(config)
    login = plan_login("login", ["-F", str(tmp_path / "config"), *options], None, os.environ)
    assert expected <= set(subprocess.check_output(["ssh", "-G", *login.argv[1:]], text=True).splitlines())
