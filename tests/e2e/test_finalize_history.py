"""`finalize` judges a job that has finished by itself, as its driver would have."""

from support.project import HOLD, MARK, Project, wait_for


def test_a_history_that_does_not_exist_yet_leaves_the_check_undecided(tmp_path):
    project = Project(tmp_path)
    metrics = [{"regex": r"speed=(?P<speed>\d+)", "better": "higher"}]
    project.job(
        f"{MARK}; {HOLD}; echo speed=5", metrics=metrics, checks=[{"metric": "speed", "regression": "3%"}]
    )
    try:
        running = project.start_run("--history", "absent")
        project.await_marks(1)
        running.kill()
        project.release()
        wait_for(lambda: list(project.out.rglob("result.json")), "the job to finish")
        project.call("finalize", "--out", project.out).expect(0)
        assert project.error is None
        assert [check["passed"] for check in project.record["checks"]] == [None]
        project.run("--history", "absent").expect(0)
        assert len(project.marks) == 1
    finally:
        project.close()
