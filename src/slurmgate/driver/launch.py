"""The files and the submission that start a batch. No host is touched, so a dry run shows the same."""

import json
import os
import shlex
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from slurmgate.agent.protocol import BatchScript, Launch, Secrets, Step, Workload
from slurmgate.driver.batch_script import UserScript
from slurmgate.driver.layout import OUTER_VARIABLE
from slurmgate.driver.state import Batch, LiveTry, Style
from slurmgate.driver.workplace import Places
from slurmgate.model.config import Pool
from slurmgate.schedulers.base import Submission

SCRIPT_NAME = "job.sh"
CONFIG_NAME = "config.json"
USER_SCRIPT_NAME = "script"
SUBMIT_STEP = "submit"
INNER_FOLDER = "inner"


@dataclass(frozen=True)
class Launcher:
    pool: Pool
    places: Places
    cwd: str

    def script(self, batch: Batch) -> str:
        user = batch.tries[0].shard.assigned.script
        if user and batch.style is Style.BARE_SCRIPT:
            return user.text
        quote = shlex.quote
        index = '"$SLURM_ARRAY_TASK_ID"' if batch.size > 1 else "0"
        lines = ["#!/bin/sh", *(user.header if user else ()), f"python={quote(self.places.python)}"]
        if not self.pool["python"] and self.places.python != "python3":
            lines.append('[ -x "$python" ] || python=python3')
        agent, folder = quote(f"{self.places.agent}/start.py"), quote(self.places.batch(batch.name))
        return "\n".join([*lines, f'exec "$python" -I -S {agent} {folder} {index}', ""])

    def launch(self, live: LiveTry) -> Launch:
        folder, style, user = self.places.try_folder(live), live.batch.style, live.shard.assigned.script
        env = {OUTER_VARIABLE: f"{folder}/{INNER_FOLDER}"}
        if style is Style.COMMAND:
            env = self._submit_command_environment(live)
        argv = [*user.interpreter(), f"{folder}/{USER_SCRIPT_NAME}", *user.arguments] if user else None
        return Launch(
            scheduler="local" if style is Style.COMMAND else self.pool["scheduler"],
            shard=live.shard.id,
            try_number=live.number,
            cwd="." if user else self.cwd,  # A script starts where its own --chdir says.
            signal=f"{self.places.signals}/{live.signal}",
            lease_s=self.pool["lease_s"],
            image_cache=self.places.image_cache,
            env=env,
            script=BatchScript(argv=argv) if argv else None,
        )

    def workload(self, live: LiveTry) -> Workload:
        config = live.shard.assigned.resolved.config
        if config["submit"] is None:
            return config["workload"]
        # The agent runs the command on the login host: once, masked, and whether or not the driver lives.
        step = Step(name=SUBMIT_STEP, run=config["submit"], tasks=None, image=None, time_s=None, env={})
        workload = config["workload"].copy()
        workload.update({"steps": [step], "services": [], "probes": [], "power": None, "container": None})
        workload["resources"] = {
            **workload["resources"],
            "nodes": 1,
            "gpus": 0,
            "tasks": None,
            "time_s": None,
        }
        return workload

    def try_files(self, live: LiveTry, cases: list[dict[str, Any]] | None) -> dict[str, bytes]:
        assignment = live.shard.assigned
        config = assignment.resolved.config
        document = {
            **config,
            "resources": config["workload"]["resources"],
            "workload": self.workload(live),
            "launch": self.launch(live),
            "secrets": sorted(assignment.resolved.secret_env),
        }
        files = {CONFIG_NAME: json.dumps(document).encode() + b"\n"}
        if assignment.watched is None:
            files[SCRIPT_NAME] = os.fsencode(self.script(live.batch))
        if assignment.script and live.has_agent:
            files[USER_SCRIPT_NAME] = os.fsencode(assignment.script.text)
        if cases is not None:
            files["cases.jsonl"] = "".join(json.dumps(case) + "\n" for case in cases).encode()
        return files

    def batch_files(self, batch: Batch) -> dict[str, bytes]:
        tasks = b"\0".join(os.fsencode(self.places.try_folder(live)) for live in batch.tries)
        return {SCRIPT_NAME: os.fsencode(self.script(batch)), "tasks": tasks, "lease": b"0"}

    def submission(self, batch: Batch, env: dict[str, str]) -> Submission:
        assignment = batch.tries[0].shard.assigned
        config, user, folder = assignment.resolved.config, assignment.script, self.places.batch(batch.name)
        return Submission(
            name=batch.name,
            folder=folder,
            script=f"{folder}/{SCRIPT_NAME}",
            cwd=self.cwd,
            resources=config["workload"]["resources"],
            count=batch.size,
            flags=_script_flags(batch, user) if user else config["sbatch"],
            excluded_nodes=batch.excluded,
            env=env,
            own_directives=user is not None,
            script_arguments=user.arguments if user and not batch.style.has_agent else (),
        )

    def _submit_command_environment(self, live: LiveTry) -> dict[str, str]:
        """With our name as sbatch's default, the job is found again even if its id is never heard."""
        settings = {
            "SLURMGATE_CONFIG": f"{self.places.try_folder(live)}/{CONFIG_NAME}",
            "SLURMGATE_EXCLUDE": ",".join([*self.pool["exclude"], *live.batch.excluded]),
            "SBATCH_JOB_NAME": live.batch.name,
            "SBATCH_NO_REQUEUE": "1",
            "SBATCH_PARTITION": self.pool["partition"],
            "SBATCH_ACCOUNT": self.pool["account"],
            "SBATCH_QOS": self.pool["qos"],
        }
        return {name: value for name, value in settings.items() if value}


def seal_secrets(batch: Batch, also_mask: Collection[str]) -> tuple[dict[str, str], dict[str, bytes]]:
    """The job's environment gets a key and its folder a sealed file, so that neither holds a secret."""
    from slurmgate.agent.sealing import seal

    shards = {live.shard.id: live.shard.assigned.resolved for live in batch.tries}
    user = batch.tries[0].shard.assigned.script
    if user and not batch.style.has_agent:
        return shards[batch.tries[0].shard.id].secret_env, {}
    if user and not user.request.exported({"SLURMGATE_KEY": ""}).keys() >= {"SLURMGATE_KEY"}:
        secrets_env = shards[batch.tries[0].shard.id].secret_env  # The key would not arrive.
        return {k: v for k, v in secrets_env.items() if k in user.request.exported(secrets_env)}, {}
    mask = {*also_mask, *(value for shard in shards.values() for value in shard.secret_values)}
    if not mask:
        return {}, {}
    secrets = Secrets(env={name: shard.secret_env for name, shard in shards.items()}, mask=sorted(mask))
    key, sealed = seal(json.dumps(secrets).encode())
    return {"SLURMGATE_KEY": key}, {"secrets": sealed}


def _script_flags(batch: Batch, user: UserScript) -> list[str]:
    name = [] if user.names_its_job else [f"--job-name={batch.name}"]
    requeue = [] if user.request.requeue else ["--no-requeue"]
    return [*name, *requeue, *user.sbatch_flags]
