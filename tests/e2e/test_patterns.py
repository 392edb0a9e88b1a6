import pytest

RED, RESETS = r"\033[31m", {"xterm": r"\033(B\033[m", "screen": r"\033[m\017"}


@pytest.mark.parametrize(("reset", "count"), [(RESETS["xterm"], 12), (RESETS["screen"], 12), ("", 0)])
def test_one_pattern_in_all_four_places(local, reset, count):
    say = f"printf '{RED}mismatches{reset}: %s\\n'"
    some = "^mismatches: (?P<n>[1-9][[:digit:]]*+)$"
    local.job(
        f"{say} {count}",
        services={"s": {"run": f"{say} 0; sleep 300", "ready": {"log": "^mismatches: [[:digit:]]$"}}},
        fail_on=[some],
        signatures=[{"regex": some, "cause": "user_code", "blame": "user"}],
        metrics=[{"regex": "^mismatches: (?P<n>[[:digit:]]+)$", "file": "run.log"}],
    )
    finished = local.run().expect(1 if count else 0)
    assert "Warning" not in finished.stderr
    assert local.record["metrics"][0]["value"] == count
    if count:
        assert (local.error["type"], local.error["cause"]) == ("LogPatternMatched", "user_code")
