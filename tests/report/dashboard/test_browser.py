"""The built site in real Chromium. Every test also fails on a console error or a stray request."""

import csv
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from bench_lib.core.model import Estimate
from bench_lib.report.dashboard.sections import SECTIONS
from tests.report.dashboard.synthetic import HOSTILE, commit, result, save

pytestmark = pytest.mark.slow
FASTEST = "#fastest-for-each-workload tbody tr:visible"
RELEASED_PAGES = {"index", "scaling", "ranks", "delivery", "waits", "memory", "history", "results"}
RELEASED_PAGES |= {"comparisons", "audits", "diagnoses", "league"}
NO_OPEN_CHART = ("loaders", "audits", "results", "history", "storage", "media", "transfer")
PAGES = sorted(RELEASED_PAGES | {section.slug for section in SECTIONS} | {"loader-feed"})


@pytest.mark.parametrize("slug", PAGES)
def test_every_page_draws_exports_and_fits_a_phone(page, site, slug):
    page.goto(min(site.glob(f"{slug}[.-]*")).as_uri())
    charts = page.locator(".card:not(.strip *) .chart:visible").all()
    assert charts or slug in NO_OPEN_CHART
    for chart in charts:
        chart.evaluate("chart => chart.scrollIntoView()")
        expect(chart.locator(".point, .js-line").first).to_be_attached()
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert page.locator("main img, .chart a, a[href*='//example.invalid']").count() == 0
    with page.expect_download() as download:
        page.get_by_role("button", name="CSV").first.click()
    header, *rows = csv.reader(download.value.path().read_text().splitlines())
    assert {len(row) for row in rows} == {len(header)}


def test_filters_live_in_the_url_and_back_restores_the_view(page, served):
    page.goto(f"{served}/index.html")
    headlines = page.locator(".headlines li:visible")
    page.evaluate("() => { location.hash = 'content' }")
    page.get_by_label("Loader", exact=True).select_option("iterable")
    expect(headlines.filter(has_text="got slower")).to_have_count(0)
    expect(page.locator(FASTEST)).to_have_count(1)
    page.go_back()
    expect(headlines.filter(has_text="1 case got slower")).to_have_count(1)
    page.get_by_label("Loader", exact=True).select_option("mock-gpt")
    page.reload()
    expect(page.locator(FASTEST)).to_contain_text(["run ·"])
    page.get_by_label("Source").select_option("asv")
    expect(page.locator(FASTEST)).to_contain_text(["asv ·"])
    page.get_by_role("link", name="All results").click()
    page.wait_for_url(f"{served}/results.html?workload=mock-gpt")
    page.get_by_label("Search").fill("no-such-case")
    expect(page.locator("#latest-results")).to_be_hidden()
    page.get_by_role("button", name="Clear the filters").click()
    expect(page).to_have_url(f"{served}/results.html")
    for reason in ("a worker was killed", "no accelerator to pin for", "4,000 of 4,096"):
        expect(page.locator("#without-a-figure")).to_contain_text(reason)
    expect(page.locator("#skipped-files")).to_contain_text("runs/cut-short.json")


def test_one_machine_shows_and_no_filter_is_a_dead_end(page, served):
    rows = page.locator("#latest-results tbody tr:visible")
    page.goto(f"{served}/results.html")
    expect(rows.filter(has_text="Made-up GPU")).to_have_count(0)
    for search, count in ((commit(30), 5), ("made-up-gpu", 7), ("unsupported", 2)):
        page.get_by_label("Search").fill(search)
        expect(rows).to_have_count(count)
    page.goto(f"{served}/league.html?machine=no-such-machine&workload=features")
    expect(page.locator("#set-aside")).to_contain_text("nothing for no-such-machine or features")
    expect(page.locator("#league")).to_be_visible()


def test_a_loaders_page_has_all_that_is_known_and_its_flame_graph_zooms(page, served):
    page.goto(f"{served}/loaders.html")
    page.get_by_role("link", name="mock-gpt", exact=True).click()
    for title in ("Workers", "Audits", "History", "Bisections", "Releases of torch", "League"):
        expect(page.get_by_role("heading", name=title, exact=True)).to_be_visible()
    call = page.locator(".flame .library")
    whole = page.locator(".flame").bounding_box()["width"]
    assert call.bounding_box()["width"] == pytest.approx(0.6 * whole, abs=1)
    call.click()
    assert call.bounding_box()["width"] == pytest.approx(whole, abs=1)


def test_a_regression_leads_by_keyboard_to_a_chart_that_follows_the_theme(page, served):
    page.goto(f"{served}/index.html")
    page.locator("#recent-regressions-and-improvements a").first.press("Enter")
    card = page.locator(".strip:target")
    expect(card).to_contain_text("00240024..00250025")
    expect(card.locator("[data-drawn=light]")).to_contain_text("cost")
    page.locator("#theme").press("Enter")
    card.scroll_into_view_if_needed()
    expect(card.locator("[data-drawn=dark]")).to_be_visible()
    assert "theme=dark" in page.url


def test_one_wild_interval_does_not_flatten_a_history(page, built, tmp_path):
    for index, high in enumerate((110, 9_000)):
        wide = replace(result("mock-gpt/torch", 100), samples_per_s=Estimate(100, 90, high))
        save(tmp_path / "results", index, [wide])
    page.goto(f"{built()}/history.html")
    page.locator(".strip > summary").click()
    expect(page.locator(".ytick").last).to_have_text("150")


def test_exports_hold_the_rows_in_view_as_text(page, site):
    def exported(button):
        with page.expect_download() as download:
            page.get_by_role("button", name=button).first.click()
        return download.value.path().read_text().splitlines()

    page.goto(f"{site.as_uri()}/results.html?q=num_workers=8")
    (failed,) = csv.DictReader(exported("CSV"))
    assert (failed["reason"], failed["samples_per_s"]) == ("a worker was killed", "")
    page.get_by_label("Search").fill("onerror load[num_workers=2]")
    expect(page.locator("#latest-results tbody tr:visible")).to_contain_text([HOSTILE])
    (row,) = csv.DictReader(exported("CSV"))
    assert (row["case"], row["samples_per_s"]) == (f"'{HOSTILE}[num_workers=2]", "900")
    _header, _rule, line = exported("Markdown")
    assert line.startswith(r"| \=1+1\|&lt;a href")
