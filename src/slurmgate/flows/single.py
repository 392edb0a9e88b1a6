"""`sbatch` and `watch`: one job, and no suite. Calls that share an output folder add up to one run."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from slurmgate.agent.protocol import Resources, Step, Workload
from slurmgate.agent.secrets.masking import Masker
from slurmgate.agent.secrets.secrecy import IF_A_SETTING, Secrecy
from slurmgate.errors import InputError
from slurmgate.flows.conduct import Work, conduct
from slurmgate.flows.options import Options
from slurmgate.flows.out_folder import choose_out, identify, join_run, make_call
from slurmgate.flows.pools import slurm_pool
from slurmgate.model.assignment import Assignment, LaunchMode
from slurmgate.model.batch_script import read_user_script
from slurmgate.model.config import CONFIG_VERSION, Pool, Retry, ShardConfig
from slurmgate.model.job_ref import JobRef
from slurmgate.model.manifest import PlannedJob, PlannedShard, blank_manifest
from slurmgate.plan.identity import words

_WORKSPACES = ("GITHUB_WORKSPACE", "CI_PROJECT_DIR", "WORKSPACE")


def submit_script(arguments: Sequence[str], retries: int, options: Options) -> int:
    script, pool = read_user_script(arguments, options.environ), slurm_pool(options)
    # An existing script cannot list its secrets, so it gets the caller's, as it would from sbatch.
    secrecy = Secrecy(options.environ)
    _refuse_secrets_in([*arguments, script.text], secrecy)
    config = _config(script.name, pool, [options.key, script.text, script.flags, script.arguments], retries)
    assignment = Assignment(
        config,
        {} if pool["ssh"] else secrecy.variables,
        frozenset(() if pool["ssh"] else secrecy.values),
        mode=LaunchMode.BARE_SCRIPT if script.needs_slurm_itself else LaunchMode.SCRIPT,
        script=script,
    )
    return _conduct(assignment, options, stages_files=True)


def watch_job(job_id: str, owned: bool, options: Options) -> int:
    match = re.fullmatch(r"([0-9]+(?:_[0-9]+)?)(?:;([\w.-]+))?", job_id.strip())
    if not match:
        raise InputError(f"{job_id!r} is no Slurm job id, such as 4711, 4711_3 or 4711;cluster")
    config = _config(f"job-{match[1]}", slurm_pool(options), [match[0]], retries=0)
    mode = LaunchMode.WATCHED_AND_OWNED if owned else LaunchMode.WATCHED
    assignment = Assignment(config, mode=mode, watched=JobRef(match[1], match[2]))
    return _conduct(assignment, options, stages_files=False)


def _refuse_secrets_in(texts: Sequence[str], secrecy: Secrecy) -> None:
    for name, parts in secrecy.parts.items():
        masker = Masker(parts)
        if any(masker.mask_text(text) != text for text in texts):
            raise InputError(
                f"the value of ${name} stands in the script or its arguments, "
                "which Slurm's accounting keeps. "
                f"Let the script read ${name} instead: it is passed on. "
                f"If it is only a setting, {IF_A_SETTING}."
            )


def _config(name: str, pool: Pool, identity: list[object], retries: int) -> ShardConfig:
    digest = hashlib.sha256(json.dumps([name, pool["name"], *identity]).encode()).hexdigest()[:10]
    resources = Resources(
        nodes=1, gpus=0, cpus=None, tasks=None, memory_mb=None, exclusive=False, time_s=None
    )
    workload = Workload(
        resources=resources,  # The script asks for its own.
        env={},
        steps=[Step(name="run", run=name, tasks=None, image=None, time_s=None, env={})],
        services=[],
        stall_s=None,
        fail_on=[],
        cases=None,
        container=None,
        probes=[],
        power=None,
        srun=[],
    )
    return ShardConfig(
        schema_version=CONFIG_VERSION,
        shard=f"{words(name, 40) or 'job'}-{digest}",
        job=name,
        point={},
        labels={},
        image=None,
        pool=pool,
        sbatch=[],
        submit=None,
        retry=Retry(max=retries, wait_s=30),
        workload=workload,
        metrics=[],
        checks=[],
        signatures=[],
        golden_acceptance_length=None,
    )


def _conduct(assignment: Assignment, options: Options, *, stages_files: bool) -> int:
    config, folder = assignment.config, Path.cwd()
    identity = identify(options, folder)
    shard = PlannedShard(
        id=config["shard"],
        job=config["job"],
        pool=config["pool"]["name"],
        point={},
        labels={},
        chunk=None,
        cases=None,
        checks=0,
        nodes=1,
        gpus=0,
        priority=0,
    )
    name = "watch" if assignment.watched else "sbatch"
    out = choose_out(options, name, identity.run_id)
    manifest = blank_manifest(identity, name, config["job"])
    manifest.update(
        {"jobs": {config["job"]: PlannedJob(description=None, excluded_cases=0)}, "shards": [shard]}
    )
    script = assignment.script
    text = "\n".join([script.text, *script.flags, *script.arguments]) if script else ""
    call = make_call(identity, options, folder, [assignment], definition=[], text=text)
    if script:
        call = replace(
            call, start=_place_in_workspace(folder, options.environ) if identity.ci else str(folder)
        )
    work = Work(manifest, call, out, folder, {shard["id"]: assignment}, stages_files=stages_files)
    return conduct(join_run(work, options), options)


def _place_in_workspace(folder: Path, environ: Mapping[str, str]) -> str:
    """A CI job may be given another workspace each time."""
    tops = (Path(environ[name]).resolve() for name in _WORKSPACES if environ.get(name))
    return str(next((folder.relative_to(top) for top in tops if folder.is_relative_to(top)), folder))
