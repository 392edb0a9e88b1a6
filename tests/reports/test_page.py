"""report.html in a real browser."""

import pytest
from support.browser import Browser, find_chromium
from support.runs import case, check, counts, manifest_of, metric, planned, record_of, store

from slurmgate.history.series import Series
from slurmgate.history.trends import FlakyJob, NodeFailures, Shift, Trend, TrendPoint, Trends
from slurmgate.model.record import make_error
from slurmgate.reports import html
from slurmgate.reports.gather import gather
from slurmgate.reports.view import RunView, ShardView

HOSTILE = "\"'></title></pre></svg></script><img src=x onerror=hit=1><script>hit=1</script>{{ 7*7 }}"
VISIBLE = (
    "[...document.querySelectorAll({!r})].filter(e => e.checkVisibility()).map(e => e.textContent.trim())"
)


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    program = find_chromium()
    if program is None:
        pytest.skip("report.html is tested in Chromium, and there is none on PATH")
    browser = Browser(program, tmp_path_factory.mktemp("profile"))
    yield browser
    browser.close()


def write_page(folder, text):
    """Three shards, of which the last fails, with `text` wherever a suite or a workload has a say."""
    shards = [
        planned(f"s-{size}", text, point={"size": size, text: f"{size % 2}{text}"}) for size in (9, 10, 100)
    ]
    manifest = manifest_of(*shards, suite=text, run_id=text, recipe=text)
    failure = make_error("run", "JobFailed", text, evidence="try-1/run.log", line_number=2, cause=text)
    for shard, speed, error in zip(shards, (1500, 20, 300), (None, None, failure), strict=True):
        record = record_of(
            manifest,
            shard,
            error,
            metrics=[
                metric(name, speed, text) for name in (text, "interactivity", "output_throughput_per_gpu")
            ],
            checks=[check(text, speed, True, text)],
            cases=counts(ok=60),
            environment={text: {text: text}},
            warnings=[text],
        )
        cases = [case(f"{text} {speed + index}", message=text) for index in range(60)]
        store(folder, record, log=f"before\n{text}\nafter\n", cases=cases)
    points = [
        TrendPoint(text, "abcdef0123", "2026-05-01T05:01", value, False, False) for value in (10, 10, 8, 8)
    ]
    shift = Shift(2, text, "abcdef0123", "0123456789", 10, 8, True)
    trend = Trend("s-100", Series(text, {}, text, text, {}), text, "higher", False, points, 10, 9, 11, shift)
    trends = Trends(
        4, [trend], 0, [NodeFailures(text, "gpu-07", 2, 9, {text: 2})], [FlakyJob(text, {}, text, 1, 4)]
    )
    (folder / "report.html").write_text(html.render(gather(manifest, folder), trends, folder), "utf-8")
    return folder / "report.html"


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    return write_page(tmp_path_factory.mktemp("page"), "speed")


def visible(browser, selector):
    return browser.evaluate(VISIBLE.format(selector))


def test_it_reads_with_scripts_blocked(browser, page):
    browser.open(page, scripts=False)
    assert visible(browser, "h1") == ["failed speed"]
    assert visible(browser, ".lead a") == ["s-100"]
    assert visible(browser, "mark") == ["2 speed"]
    assert visible(browser, "#shards td:nth-child(2)") == ["s-100", "s-9", "s-10"]
    assert visible(browser, "input[type=search]") == []
    assert visible(browser, "#history .legend") == [
        "Worsened from 10 to 8 (-20.0%) at abcdef01, after 01234567"
    ]
    assert visible(browser, "#failure-s-100 .legend") == visible(browser, "#history .legend")
    assert visible(browser, "#history text.x") == ["05:01", "runs, oldest first (UTC)"]
    assert "gpu-07" in visible(browser, "#history td")
    for shape in ("#pareto circle", ".tabs circle", ".timeline rect", ".band", ".cost rect"):
        assert browser.evaluate(f"document.querySelector('{shape}').getBoundingClientRect().width") > 0


def test_the_axis_and_the_rest_of_a_table_are_chosen_without_scripts(browser, page):
    browser.open(page, scripts=False)
    assert "size" in visible(browser, ".tabs figure text")
    assert len(visible(browser, "#cases tbody tr")) == 100
    browser.evaluate("document.querySelectorAll('.tabs label')[1].click()")
    browser.evaluate("document.querySelector('#cases label').click()")
    shown = browser.evaluate("[...document.querySelectorAll('.tabs .gallery')].map(e => e.checkVisibility())")
    assert shown == [False, True]
    assert len(visible(browser, "#cases tbody tr")) == 180


def test_tables_sort_by_value_and_filter(browser, page):
    browser.open(page)
    for order in (["s-10", "s-100", "s-9"], ["s-9", "s-100", "s-10"]):
        browser.evaluate("document.querySelectorAll('#shards th button')[3].click()")
        assert visible(browser, "#shards td:nth-child(2)") == order
    type_in = (
        "{{ const box = document.querySelector({!r}); box.value = {!r}; box.dispatchEvent(new Event({!r})) }}"
    )
    browser.evaluate(type_in.format("#shards select", "failed", "change"))
    assert visible(browser, "#shards td:nth-child(2)") == ["s-100"]
    browser.evaluate(type_in.format("#cases [type=search]", "359 SPEED", "input"))
    assert visible(browser, "#cases td:nth-child(2)") == ["speed 359"]
    assert visible(browser, "#cases [role=status]") == ["1 of 180 cases"]


def test_it_follows_the_colour_scheme_and_fits_a_phone(browser, page):
    backgrounds = []
    for scheme in ("light", "dark"):
        browser.open(page, scheme=scheme, width=380)
        backgrounds.append(browser.evaluate("getComputedStyle(document.body).backgroundColor"))
        assert browser.evaluate("document.documentElement.scrollWidth") <= 380
    assert backgrounds == ["rgb(255, 255, 255)", "rgb(17, 20, 24)"]


def test_text_is_inert_and_nothing_is_fetched(browser, tmp_path):
    page = write_page(tmp_path, HOSTILE)
    browser.open(page)
    assert visible(browser, "mark") == [f"2 {HOSTILE}"]
    assert browser.evaluate("[typeof hit, document.images.length, document.scripts.length]") == [
        "undefined",
        0,
        1,
    ]
    requested = {event["request"]["url"] for event in browser.seen("Network.requestWillBeSent")}
    assert requested - {"data:,"} == {page.as_uri()}
    assert browser.seen("Log.entryAdded") == browser.seen("Runtime.exceptionThrown") == []


def test_a_regression_sets_its_command_apart(browser, tmp_path):
    message = (
        "speed regressed. If that is intended, run `slurmgate accept`. Since the last good run (7): same"
    )
    manifest = manifest_of(planned("s"))
    store(tmp_path, record_of(manifest, planned("s"), make_error("collect", "CheckFailed", message)))
    (tmp_path / "report.html").write_text(html.render(gather(manifest, tmp_path), None), "utf-8")
    browser.open(tmp_path / "report.html")
    assert visible(browser, ".failure summary") == ["s speed regressed"]
    assert visible(browser, ".evidence p code") == ["slurmgate accept"]
    assert "Since the last good run (7): same" in visible(browser, ".evidence p")


def test_a_failure_links_to_its_log(page):
    assert 'href="./shards/s-100/attempt-1/try-1/run.log"' in page.read_text("utf-8")


def test_a_huge_run_makes_a_bounded_page_that_keeps_its_failure(tmp_path):
    manifest = manifest_of(*(planned(f"s-{n}", point={"n": n}) for n in range(10_000)))
    errors = [None] * 9999 + [make_error("run", "JobFailed", "the needle")]
    shards = [
        ShardView(shard, record_of(manifest, shard, error, metrics=[metric("speed", 1)]), None)
        for shard, error in zip(manifest["shards"], errors, strict=True)
    ]
    text = html.render(RunView(manifest, tmp_path, shards), None)
    assert len(text) < 2_000_000
    assert "the needle" in text
    assert "2,000 of 10,000 shards" in text
