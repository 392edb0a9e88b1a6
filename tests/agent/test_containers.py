"""pyxis by its exact flags, since it cannot be installed for tests, and Apptainer for real."""

import os
import re
import subprocess

import pytest
from support.containers import OPTIONS, PASSWORD, USER, Registry, make_runner, needs_apptainer
from support.gpu_tools import stand_in

IMAGE = "registry.example/team/app:1.0"


def test_pyxis_flags(monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "77")
    runner = make_runner(
        "pyxis", "/ci", mounts=["/models:/models:ro+rprivate", "data:/data"], options=["--container-writable"]
    )
    wrapping = runner.wrap(IMAGE, "bench", {"size": "a,b", "HF_TOKEN": "hf_secret"}, True, True)
    assert [re.sub("[0-9a-f]{16}", "HASH", flag) for flag in wrapping.srun_flags] == [
        "--container-image=/ci/cache/tries/HASH.sqsh",
        "--container-mounts=/ci/try-1:/ci/try-1,/ci/work:/ci/work,/ci/work/data:/data,"
        "/models:/models:ro+rprivate",
        "--container-workdir=/ci/work",
        "--container-env=HF_TOKEN,size",
        "--container-name=77_slurmgate-HASH:no_exec",
        "--container-writable",
    ]
    assert (wrapping.prefix, runner.needs_srun) == ([], True)
    assert wrapping.env == {"size": "a,b", "HF_TOKEN": "hf_secret"}


def test_a_container_is_shared_only_within_one_try_and_image():
    def name(image=IMAGE, step="a", shared=True, **settings):
        flags = make_runner("pyxis", "/ci", **settings).wrap(image, step, {}, False, shared).srun_flags
        return next((flag for flag in flags if flag.startswith("--container-name")), None)

    assert name() == name(step="b")
    assert len({name(), name(try_name="try-2"), name(run="run-2"), name(image="other")}) == 4
    assert name(shared=False) is None


@pytest.mark.parametrize("runtime", ["pyxis", "apptainer"])
def test_planning_writes_nothing_and_shows_no_secret(runtime, tmp_path):
    runner = make_runner(runtime, tmp_path, secrets={"REGISTRY_USER": USER, "REGISTRY_PASSWORD": PASSWORD})
    wrapping = runner.wrap(IMAGE, "run", {"HF_TOKEN": "hf_secret"}, True, True)
    commands = " ".join([*runner.prepare(IMAGE), *wrapping.srun_flags, *wrapping.prefix])
    assert not [secret for secret in (USER, PASSWORD, "hf_secret") if secret in commands]
    assert PASSWORD not in wrapping.env.values()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("character", ',:$`"')
def test_a_folder_that_pyxis_cannot_mount_is_refused_by_name(character):
    done = subprocess.run(
        make_runner("pyxis", f"/a{character}b").prepare(IMAGE), capture_output=True, text=True
    )
    assert done.returncode == 1
    assert f"pyxis cannot mount /a{character}b/try-1" in done.stderr


def test_pyxis_cleanup_removes_this_tries_containers_only(tmp_path):
    runner = make_runner("pyxis", tmp_path)
    assert runner.cleanup() is None
    name = runner.wrap(IMAGE, "a", {}, False, True).srun_flags[-1].split("=")[1].removesuffix(":no_exec")
    ours = [f"pyxis_{name}", f"pyxis_77_{name}"]
    answers = {f"remove -f {container}": container for container in [*ours, "pyxis_other"]}
    stand_in(tmp_path, "enroot", {"list": "\n".join(["pyxis_other", *ours]), **answers})
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    assert subprocess.check_output(runner.cleanup(), env=env, text=True).split() == ours


@pytest.mark.parametrize(
    ("gpus", "options", "expected"), [(True, [], 1), (False, [], 0), (True, ["--rocm"], 1)]
)
def test_apptainer_gets_one_gpu_flag_where_there_are_gpus(gpus, options, expected, tmp_path):
    (tmp_path / "apptainer").write_text('#!/bin/sh\necho "$@"\n')
    (tmp_path / "apptainer").chmod(0o755)
    prefix = make_runner("apptainer", "/ci", options=options).wrap(IMAGE, "a", {}, gpus, False).prefix
    words = subprocess.check_output(prefix, env={"PATH": f"{tmp_path}:{os.environ['PATH']}"}).split()
    assert words.count(b"--nv") + words.count(b"--rocm") == expected


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    """Imported from a registry that wants a password."""
    folder = tmp_path_factory.mktemp("image")
    runner = make_runner("apptainer", folder, secrets={"REGISTRY_USER": USER, "REGISTRY_PASSWORD": PASSWORD})
    with Registry(private=True) as registry:
        digest = registry.push("one")
        env = {**os.environ, **runner.prepare_env(registry.image)}
        subprocess.run(runner.prepare(registry.image), env=env, check=True)
    assert runner.identify(registry.image) == f"{registry.image}@{digest}"
    (path,) = folder.glob("cache/*.sif")
    return str(path)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    folder = tmp_path / 'a b,c:"50%'
    for name in ("work", "try-1"):
        (folder / name).mkdir(parents=True)
    (tmp_path / "node").mkdir()
    monkeypatch.setenv("APPTAINER_TMPDIR", str(tmp_path / "node"))
    return folder


def run_inside(wrapping, script, **host):
    done = subprocess.run(
        [*wrapping.prefix, "bash", "-ec", script],
        env={**os.environ, **host, **wrapping.env},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@needs_apptainer
@pytest.mark.parametrize("options", [[], ["--containall"]])
def test_variables_arrive_as_text_and_win_over_the_images(image, folder, options):
    text = "$(echo no) `echo no` 'a' \"b\" c,d=e\nsecond line \\ é"
    runner = make_runner("apptainer", folder, options=[*OPTIONS, *options])
    wrapping = runner.wrap(image, "run", {"MODE": "ours", "text": text, "empty": ""}, True, False)
    script = 'printf "%s|" "$MODE" "$KEPT" "$text" "${empty?}" "$SLURM_PROCID" "$PWD" "$(cat /version)"'
    assert run_inside(wrapping, script, SLURM_PROCID="3") == f"ours|from-image|{text}||3|{folder}/work|one|"


@needs_apptainer
def test_mounts(image, folder):
    (folder / "work/models").mkdir()
    (folder / "work/models/weights").write_text("42\n")
    runner = make_runner("apptainer", folder, options=[*OPTIONS, "--containall"], mounts=["models:/m:ro"])
    script = 'cat /m/weights >"$OUT/copy"; echo >made; echo >/m/new || echo read-only'
    wrapping = runner.wrap(image, "run", {"OUT": f"{folder}/try-1"}, False, False)
    assert run_inside(wrapping, script) == "read-only\n"
    assert (folder / "try-1/copy").read_text() == "42\n"
    assert (folder / "work/made").exists()


@needs_apptainer
def test_later_steps_and_all_their_ranks_see_what_earlier_ones_did(image, folder, tmp_path):
    runner = make_runner("apptainer", folder, options=OPTIONS)
    install, change, use = (runner.wrap(image, name, {}, False, True) for name in ("a", "b", "c"))
    run_inside(install, "mkdir /pkg; echo old >/pkg/version; echo kept >/pkg/other")
    run_inside(change, "echo new >/pkg/version; rm /version")
    for rank in "01":
        script = "cat /pkg/version /pkg/other; [[ ! -e /version ]]; echo >/pkg/cache"
        assert run_inside(use, script, SLURM_LOCALID=rank) == "new\nkept\n"

    retry = make_runner("apptainer", folder, run="run-2", options=OPTIONS)
    assert run_inside(retry.wrap(image, "a", {}, False, True), "[[ ! -e /pkg ]]; cat /version") == "one"
    for finished in (runner, retry):
        subprocess.run(finished.cleanup(), check=True)
    assert not list((tmp_path / "node").iterdir())
