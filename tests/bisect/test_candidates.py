import pytest
from support.commits import commit, git

from slurmgate.bisect.candidates import image_candidates, read_image_list
from slurmgate.bisect.git import Repository
from slurmgate.errors import InputError


@pytest.fixture
def repository(tmp_path):
    for number in range(3):
        commit(tmp_path / "repo", f"Step {number}", {"value": str(number)})
    return Repository.around(tmp_path / "repo")


def test_a_merged_branch_is_one_candidate_and_names_its_own_range(repository):
    root = repository.root
    git(root, "checkout", "-b", "side", "HEAD~1")
    tip = commit(root, "Side", {"side": ""})
    git(root, "checkout", "main")
    git(root, "merge", "side", "--message", "Merge")
    found = repository.commits("HEAD~3..")
    assert [one.subject for one in found] == ["Step 0", "Step 1", "Step 2", "Merge"]
    assert repository.merged_range(found[3].name) == f"{found[1].short}..{tip[:12]}"
    assert repository.merged_range(found[2].name) is None


@pytest.mark.parametrize(
    ("span", "message"),
    [
        ("HEAD", "GOOD..BAD"),
        ("HEAD~1...HEAD", "GOOD..BAD"),
        ("HEAD..HEAD", "must be an ancestor"),
        ("HEAD..HEAD~1", "must be an ancestor"),
        ("v9..HEAD", "has no commit v9"),
        ("--all..HEAD", "has no commit --all"),
    ],
)
def test_bad_ranges(repository, span, message):
    with pytest.raises(InputError, match=message):
        repository.commits(span)


def test_an_export_leaves_every_file_of_the_repository_as_it_was(repository, tmp_path, monkeypatch):
    def snapshot():
        return {path: path.read_bytes() for path in repository.root.rglob("*") if path.is_file()}

    (repository.root / "value").write_text("uncommitted")
    before = snapshot()
    monkeypatch.setenv("GIT_DIR", str(repository.root / ".git"))
    repository.export(repository.commits("HEAD~2..HEAD")[1].name, tmp_path / "export")
    assert (tmp_path / "export/value").read_text() == "1"
    assert snapshot() == before


def test_an_export_has_each_submodule_at_its_commit_of_the_time(repository, tmp_path):
    outer = tmp_path / "outer"
    commit(outer, "Start", {})
    git(outer, "submodule", "add", str(repository.root), "library")
    then = commit(outer, "Add the library", {})
    git(outer / "library", "checkout", "HEAD~1")
    Repository(outer).export(then, tmp_path / "export")
    assert (tmp_path / "export/library/value").read_text() == "2"


def test_a_shallow_clone_can_be_exported(repository, tmp_path):
    git(tmp_path, "clone", "--depth=2", repository.root.as_uri(), "shallow")
    shallow = Repository(tmp_path / "shallow")
    shallow.export(shallow.commits("HEAD~1..")[0].name, tmp_path / "export")
    assert git(tmp_path / "export", "log", "--format=%s") == "Step 1"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_image_list_as_any_editor_saves_it(tmp_path, encoding):
    (tmp_path / "list").write_bytes("# nightlies\r\nnvcr.io#a/b:1 \r\n\r\nb:2".encode(encoding))
    assert read_image_list(tmp_path / "list") == ["nvcr.io#a/b:1", "b:2"]


def test_bad_image_lists(tmp_path):
    (tmp_path / "list").write_text("a:1\nb:1 c:1\n")
    with pytest.raises(InputError, match="list:2: is not one image"):
        read_image_list(tmp_path / "list")
    with pytest.raises(InputError, match="at least two"):
        image_candidates(["a"])
    with pytest.raises(InputError, match="a is listed twice"):
        image_candidates(["a", "b", "a"])
