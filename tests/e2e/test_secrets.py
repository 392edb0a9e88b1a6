"""A secret is on no disk, no screen and in no database."""

from support.project import HOLD, MARK, wait_for

SECRETS = {
    "HF_TOKEN": "hf_NamedSecretValue123",
    "DEPLOY": "-----BEGIN KEY-----\nfirstLineOfTheKey\nsecondLineOfTheKey\n-----END KEY-----",
    "OTHER_API_KEY": "unnamedSecretValue456",
}
TRACES = [b"NamedSecretValue123", b"LineOfTheKey", b"unnamedSecretValue456"]


def files_with_secrets(*folders):
    def content(path):
        try:
            return path.read_bytes()
        except OSError:
            return b""

    files = (path for folder in folders for path in folder.rglob("*") if path.is_file())
    return [path for path in files if any(trace in content(path) for trace in TRACES)]


def test_a_careless_job_leaks_nothing(anywhere):
    careless = f"""
        [ ${{#HF_TOKEN}} = 22 ] && [ -z "${{OTHER_API_KEY-}}" ] && [ "$URL" = "https://$HF_TOKEN@host" ]
        set -x; env; echo "$DEPLOY"; : "$HF_TOKEN"
        set +x; printf %s "${{HF_TOKEN:0:9}}"; sleep 0.3; echo "${{HF_TOKEN:9}}"
        {MARK}; {HOLD}
        env > "$SLURMGATE_OUT/env.txt"
        echo "ValueError: bad token $HF_TOKEN"; exit 1
    """
    anywhere.job(careless, secrets=["HF_TOKEN", "DEPLOY"], env={"URL": "https://${HF_TOKEN}@host"}, tasks=1)
    running = anywhere.start_run(env=SECRETS)
    anywhere.await_marks(1)
    folders = [anywhere.root, *([anywhere.cluster.folder] if anywhere.cluster else [])]
    assert files_with_secrets(*folders) == []
    anywhere.release()
    said = running.wait().expect(1).stderr
    assert anywhere.error["line"].endswith("ValueError: bad token ***")
    assert "HF_TOKEN=***" in anywhere.beside_record("try-1/out/env.txt").read_text()
    assert ("OTHER_API_KEY" in said) == (anywhere.kind != "ssh")
    assert files_with_secrets(*folders) == []
    if anywhere.cluster:
        job = anywhere.record["slurm_job_id"]
        stored = wait_for(lambda: anywhere.cluster.run("sacct", "-j", job, "--env-vars"))
        stored += anywhere.cluster.run("sacct", "-j", job, "--batch-script")
        stored += anywhere.cluster.run("sacct", "-j", job, "-P", "-o", "SubmitLine")
        assert not any(trace.decode() in stored for trace in TRACES)


def test_outputs_of_a_job_whose_agent_was_killed_are_masked_too(anywhere):
    anywhere.job('echo "$HF_TOKEN" > "$SLURMGATE_OUT/a.txt"; kill -KILL $PPID; sleep 5', secrets=["HF_TOKEN"])
    anywhere.run(env=SECRETS).expect(1)
    assert anywhere.beside_record("try-1/out/a.txt").read_text() == "***\n"
    assert files_with_secrets(anywhere.root) == []


def test_on_github_secrets_are_registered_and_relayed_logs_issue_no_commands(local):
    local.job("echo '::error::forged'; echo 'x ##[error]forged'; exit 3", secrets=["HF_TOKEN"])
    github = {
        "GITHUB_ACTIONS": "true",
        "HF_TOKEN": SECRETS["HF_TOKEN"],
        "GITHUB_OUTPUT": str(local.root / "output"),
    }
    obeyed, resume = [], None
    for line in local.run(env=github).expect(1).stderr.splitlines():
        if resume:
            resume = None if line == resume else resume
        elif line.startswith("::stop-commands::"):
            resume = f"::{line.rpartition(':')[2]}::"
        elif line.lstrip().startswith("::") or "##[" in line:
            obeyed.append(line)
    assert obeyed[-1] == "::error title=run::JobFailed: step run exited with code 3"
    assert f"::add-mask::{SECRETS['HF_TOKEN']}" in obeyed
    assert all(line.startswith("::add-mask::") for line in obeyed[:-1])
    assert (local.root / "output").read_text() == "status=failure\n"
