"""Real repositories are damaged, repaired, and then updated as a CI checkout would update them."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from slurmgate.errors import InputError
from slurmgate.workspace.repair import RepairError, repair_workspace

ENVIRON = {
    "PATH": os.environ["PATH"],
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_ALLOW_PROTOCOL": "file",
    "GIT_AUTHOR_NAME": "test",
    "GIT_AUTHOR_EMAIL": "test@example.invalid",
    "GIT_COMMITTER_NAME": "test",
    "GIT_COMMITTER_EMAIL": "test@example.invalid",
}
LIB = ".git/modules/deps/lib"
INNER = f"{LIB}/modules/inner"
ABSENT = "1" * 40
# `lose REV` prints the file of a loose object, after making it writable.
HELPERS = """lose() {
    file=$(git rev-parse --git-path objects/$(git rev-parse $1 | sed 's|..|&/|'))
    chmod u+w "$file"; echo "$file"
}"""


def sh(folder, script):
    done = subprocess.run(
        ["bash", "-ec", f"{HELPERS}\n{script}"], cwd=folder, env=ENVIRON, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repositories")
    sh(
        folder,
        """
        for name in inner lib app; do
            git init -qb main --template= $name
            (cd $name; echo $name > $name.txt; echo pinned > Cargo.lock; git add .; git commit -qm first)
        done
        (cd lib; git submodule -q add "$PWD/../inner" inner; git commit -qm inner)
        (cd app; git submodule -q add "$PWD/../lib" deps/lib; git commit -qm lib; git tag -am v1 v1)
        (cd app; echo two > two.txt; git add .; git commit -qm two; git config uploadpack.allowFilter true)
        git clone -q --template= --no-hardlinks app work
        (cd work; git submodule -q update --init --recursive; echo kept > untracked; echo kept > .git/marker)
        git init -qb main --template= flat; cp app/*.* flat
        (cd flat; mv two.txt ..; git add .; git commit -qm first; git tag -am v1 v1; mv ../two.txt .)
        (cd flat; git add .; git commit -qm two; git config uploadpack.allowFilter true)
        git clone -q --template= --no-hardlinks flat plain
        (cd plain; echo kept > untracked; echo kept > .git/marker)
        for name in app flat; do (cd $name; echo new > new.txt; git add .; git commit -qm new); done
        """,
    )
    return folder


@pytest.fixture
def work(template, tmp_path):
    """A checkout with nested submodules."""
    return Path(shutil.copytree(template / "work", tmp_path / "a work space"))


@pytest.fixture
def plain(template, tmp_path):
    """One without submodules, which takes a third of the time."""
    return Path(shutil.copytree(template / "plain", tmp_path / "a plain space"))


def repair(folder):
    lines = []
    repair_workspace(folder, lines.append)
    return lines


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def check_out(work):
    sh(
        work,
        """
        git clean -qffdx
        git reset -q --hard HEAD
        git fetch -q --tags --prune --no-recurse-submodules origin '+refs/heads/*:refs/remotes/origin/*'
        git checkout -q --force -B main origin/main
        git fsck --no-dangling
        """,
    )
    if (work / ".gitmodules").exists():
        sh(work, "git submodule status; git submodule update --init --force --recursive")
        assert (work / "deps/lib/inner/inner.txt").read_text() == "inner\n"
    assert sh(work, "git status --porcelain") == ""
    assert (work / "new.txt").read_text() == "new\n"


DAMAGE = {
    "ref to nothing": f"echo {ABSENT} > .git/refs/heads/old; echo {ABSENT} > .git/refs/remotes/origin/main",
    "empty current branch": ": > .git/refs/heads/main",
    "zero-filled ref": "head -c 41 /dev/zero > .git/refs/heads/old",
    "packed ref to nothing": f"echo '{ABSENT} refs/tags/zz' >> .git/packed-refs",
    "torn packed refs": "printf 1234 >> .git/packed-refs",
    "refs folder gone": "git pack-refs --all; rm -r .git/refs",
    "empty commit object": ": > $(lose HEAD)",
    "cut-off blob": "truncate -s 10 $(lose HEAD:two.txt)",
    "missing blob": "git commit-graph write --reachable; rm $(lose HEAD:two.txt)",
    "missing parent": "git commit --allow-empty -m a; git commit --allow-empty -m b; rm $(lose @^)",
    "tag of nothing": "git tag -am t t $(git commit-tree -m a HEAD^{tree}); rm $(lose t^{commit})",
    "missing tree": "rm $(lose HEAD^{tree})",
    "pack index": "git gc -q; chmod u+w .git/objects/pack/*; truncate -s 100 .git/objects/pack/*.idx",
    "commit graph": "mkdir -p .git/objects/info; echo junk > .git/objects/info/commit-graph",
    "lender gone": "mkdir -p .git/objects/info; echo /nonexistent/objects > .git/objects/info/alternates",
    "shallow": "echo junk > .git/shallow",
    "garbage index": "echo junk > .git/index",
    "empty index": ": > .git/index",
    "zero-filled index": "head -c 200 /dev/zero > .git/index",
    "half a split index": "git update-index --split-index; rm .git/sharedindex.*",
    "flipped index": "printf X | dd of=.git/index bs=1 seek=76 conv=notrunc",
    "pipe for an index": "rm .git/index; mkfifo .git/index",
    "garbage HEAD": "echo junk > .git/HEAD",
    "no HEAD": "rm .git/HEAD",
    "HEAD at nothing": f"echo {ABSENT} > .git/HEAD",
    "HEAD at a missing branch": "echo 'ref: refs/heads/gone' > .git/HEAD",
    "bare": "git config core.bare true",
    "unfinished rebase": "mkdir .git/rebase-merge; git rev-parse HEAD > .git/MERGE_HEAD",
}
SUBMODULE_DAMAGE = {
    "locks": f"touch .git/{{index,HEAD,config,shallow,packed-refs,refs/heads/main}}.lock {INNER}/index.lock",
    "HEAD above submodules": "echo junk > .git/HEAD; echo junk > .git/index",
    "gitmodules": "echo '[subm' > .gitmodules",
    "submodule repository gone": f"rm -rf {LIB}",
    "submodule HEAD": f": > {LIB}/HEAD",
    "submodule config": f"echo '[co' > {LIB}/config",
    "submodule objects": f"rm -rf {LIB}/objects/*",
    "submodule commit": 'cd deps/lib; : > "$(lose HEAD)"',
    "submodule pointer": "echo junk > deps/lib/.git",
    "submodule pointer gone": "rm deps/lib/.git",
    "submodule never checked out": f"rm -rf {LIB}/index deps/lib/*",
    "submodule folder gone": f"rm -rf deps; touch {LIB}/index.lock {INNER}/index.lock",
    "submodule half cloned": f"rm -rf {LIB}; git init -q --bare {LIB}",
    "nested index": f"echo junk > {INNER}/index",
    "nested repository gone": f"rm -rf {INNER}",
    "nested ref": f"echo {ABSENT} > {INNER}/refs/heads/main",
    "orphaned checkout": "mkdir old; echo 'gitdir: ../.git/modules/old' > old/.git",
    "orphaned submodule": 'git submodule -q add "$(git config submodule.deps/lib.url)" old',
    "orphaned gitlink": f"git update-index --add --cacheinfo 160000,{ABSENT},old",
}


@pytest.mark.parametrize("damage", DAMAGE | SUBMODULE_DAMAGE)
def test_damage_is_mended_in_place(request, damage):
    work = request.getfixturevalue("plain" if damage in DAMAGE else "work")
    sh(work, (DAMAGE | SUBMODULE_DAMAGE)[damage])
    assert repair(work)
    assert repair(work) == []
    assert all((work / name).exists() for name in ("untracked", ".git/marker", "Cargo.lock"))
    check_out(work)


@pytest.mark.parametrize(
    "damage",
    [
        "rm -rf .git/objects",
        "rm -rf .git/objects/*",
        "echo '[co' > .git/config",
        ": > .git/config",
        "git gc -q; chmod u+w .git/objects/pack/*; truncate -s 200 .git/objects/pack/*.pack",
        "head -c 99 /dev/zero > .git/config; mkdir -p cache/x; chmod -R a-w cache",
    ],
)
def test_what_is_beyond_repair_makes_room_for_a_clone(plain, damage):
    sh(plain, damage)
    assert "must be cloned again" in repair(plain)[-1]
    assert list(plain.iterdir()) == []


@pytest.mark.parametrize(
    "state",
    [
        "mkdir .git",
        "git init -q; git add .; git commit -qm only; echo '[co' > .git/config",
        "echo 'gitdir: data' > .git",
        "ln -s data .git",
    ],
)
def test_what_was_never_cloned_loses_no_file(tmp_path, state):
    sh(tmp_path, f"mkdir -p data/objects; echo mine > data/Cargo.lock; {state}")
    contents = sorted(text for path, text in snapshot(tmp_path).items() if path.name != ".git")
    assert repair(tmp_path)
    assert not os.path.lexists(tmp_path / ".git")
    assert sorted(snapshot(tmp_path).values()) == contents


@pytest.mark.parametrize(
    ("subcommand", "failure"),
    [
        ("", "echo 'error while loading shared libraries: libpcre2' >&2; exit 127"),
        ("config", "echo 'fatal: detected dubious ownership in repository' >&2; exit 128"),
        ("batch-check", "kill -KILL $$"),
        ("blob", "echo 'fatal: Out of memory, malloc failed' >&2; exit 128"),
        ("rev-list", "echo 'usage: git rev-list' >&2; exit 129"),
        ("rev-list", "printf 'error: Too many open files\\nfatal: bad object 1' >&2; exit 128"),
        ("ls-files", "echo 'fatal: index file open failed: Permission denied' >&2; exit 128"),
        ("ls-tree", "exit 1"),
    ],
)
def test_a_git_that_fails_is_no_evidence_of_damage(work, monkeypatch, subcommand, failure):
    wrapper = work.parent / "git"
    wrapper.write_text(
        f'#!/bin/sh\ncase "$*" in *{subcommand}*) {failure};; esac\nexec {shutil.which("git")} "$@"\n'
    )
    wrapper.chmod(0o755)
    monkeypatch.setenv("PATH", f"{work.parent}:{os.environ['PATH']}")
    before = snapshot(work)
    with pytest.raises(RepairError, match="could not be examined"):
        repair(work)
    assert snapshot(work) == before


def test_a_mounted_folder_is_not_emptied(plain, monkeypatch):
    sh(plain, "mkdir data; touch data/weights; rm -r .git/objects")
    monkeypatch.setattr(os.path, "ismount", lambda path: path.name == "data")
    with pytest.raises(RepairError, match="mounted"):
        repair(plain)
    assert (plain / "data/weights").exists()


@pytest.mark.parametrize(
    "state",
    [
        "true",
        "git gc -q; git multi-pack-index write; git commit-graph write --reachable --split",
        "git checkout -q --detach; echo edit >> app.txt; git add app.txt; git update-index --split-index",
        "git submodule -q deinit --all",
        "git sparse-checkout set --sparse-index other",
        "git init -q other",
        "git config --unset core.repositoryformatversion",
        "mkdir own; touch own/a; git config -f .gitmodules submodule.x.path own; git add .; git commit -qm x",
        'test "$(id -u)" != 0 || chown -R 12345 .',
        "url=$(git config remote.origin.url); rm -rf .git* *; git clone -qn --filter=tree:0 file://$url .",
        "url=$(git config remote.origin.url); rm -rf .git* *; git clone -q --filter=tree:0 file://$url .",
        "url=$(git config remote.origin.url); rm -rf .git* *; git clone -q --depth 1 file://$url .",
        "url=$(git config remote.origin.url); rm -rf .git* *; git clone -qn --filter=blob:none file://$url .",
        "rm -rf .git* *; git init -q",
        "rm -rf .git* *; git init -q --object-format=sha256; touch a; git add a; git commit -qm a; git gc -q",
    ],
)
def test_a_healthy_checkout_is_not_touched(work, state):
    sh(work, state)
    before = snapshot(work)
    assert repair(work) == []
    assert snapshot(work) == before


def test_only_the_damaged_ref_goes(work):
    sh(work, f"git branch good; echo {ABSENT} > .git/refs/heads/bad")
    assert "removed .git/refs/heads/bad: a ref to unreadable objects" in repair(work)
    assert sh(work, "git branch --format='%(refname:short)'; git tag").split() == ["good", "main", "v1"]


@pytest.mark.parametrize(
    "link",
    [
        "rm -rf .git; ln -s ../outside/.git .git",
        "rm -rf .git; echo 'gitdir: ../outside/.git' > .git",
        "rm -rf .git/refs; ln -s ../../outside/.git/refs .git/refs",
        "rm -rf .git/objects; ln -s ../../outside/.git/objects .git/objects",
        "rm -rf .git/modules; ln -s ../../outside/.git/modules .git/modules",
        "rm -rf .git/modules/deps; ln -s ../../../outside/.git/modules/deps .git/modules/deps",
        "rm .git/index; ln -s ../../outside/.git/index .git/index",
        "rm .gitmodules; ln -s ../outside/untracked .gitmodules",
        "echo ../../outside/.git > .git/commondir",
        "git config core.worktree ../../outside",
        f"git config -f {LIB}/config core.worktree $(realpath ../outside)",
        f"rm -rf deps {LIB}; ln -s ../outside/deps deps",
        f"rm -rf deps/lib {LIB}; ln -s ../../outside/deps/lib deps/lib",
        f"echo 'gitdir: ../../../outside/{LIB}' > deps/lib/.git",
        "ln -s ../outside link; rm .git/config",
    ],
)
def test_nothing_outside_is_touched(work, link):
    outside = Path(shutil.copytree(work, work.parent / "outside"))
    sh(
        outside,
        f"touch .git/{{index,refs/heads/main,objects/x}}.lock {LIB}/index.lock; echo junk > .git/index",
    )
    sh(work, link)
    before = snapshot(outside)
    assert repair(work)
    if (work / ".git").exists():
        check_out(work)
    assert snapshot(outside) == before


def test_a_committed_submodule_path_cannot_leave_the_workspace(work):
    (work.parent / "outside").mkdir()
    (work.parent / "outside/file").touch()
    sh(work, "git config -f .gitmodules submodule.x.path ../outside; git commit -qam escape")
    assert repair(work) == []
    assert (work.parent / "outside/file").exists()


@pytest.mark.parametrize("inside", ["true", "mkdir .git"])
def test_a_parent_repository_is_left_alone(work, inside, monkeypatch):
    sh(work, f"touch .git/index.lock; mkdir child; cd child; {inside}")
    monkeypatch.setenv("GIT_DIR", str(work / ".git"))
    before = snapshot(work)
    repair(work / "child")
    assert snapshot(work) == before


def test_a_home_folder_is_refused(tmp_path, monkeypatch):
    (tmp_path / ".git").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path))
    with pytest.raises(InputError, match="home folder"):
        repair(tmp_path)


def test_the_repository_runs_nothing(work):
    sh(
        work,
        """
        mkdir -p .git/hooks; printf '#!/bin/sh\\ntouch "%s/../ran"\\n' "$PWD" > .git/hooks/post-index-change
        chmod +x .git/hooks/*; git config core.fsmonitor .git/hooks/post-index-change; echo junk > .git/index
        """,
    )
    assert "rebuilt .git/index: from HEAD" in repair(work)
    assert not (work.parent / "ran").exists()


def test_the_lock_of_a_live_git_is_not_stale(work):
    pipe = subprocess.PIPE
    with subprocess.Popen(
        ["git", "update-ref", "--stdin"], cwd=work, env=ENVIRON, stdin=pipe, stdout=pipe
    ) as git:
        git.stdin.write(b"start\ncreate refs/heads/busy HEAD\nprepare\n")
        git.stdin.flush()
        assert [git.stdout.readline() for _ in range(2)] == [b"start: ok\n", b"prepare: ok\n"]
        with pytest.raises(RepairError, match=f"process {git.pid}"):
            repair(work)
        assert (work / ".git/refs/heads/busy.lock").exists()


def test_the_command_prints_what_it_did(work):
    def run(folder):
        argv = [sys.executable, "-m", "slurmgate", "repair-workspace", folder]
        return subprocess.run(argv, capture_output=True, text=True, check=True).stdout

    (work / ".git/a\n::error::b.lock").touch()
    assert run(work) == "removed .git/a?::error::b.lock: a stale lock\n"
    assert run(work / "missing") == f"nothing to repair in {work}/missing\n"
