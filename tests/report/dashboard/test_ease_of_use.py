"""What a visitor sees first, and can reach by tap or keyboard, in real Chromium."""

import json
import re
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from tests.helpers import commit, git
from tests.report.dashboard import synthetic
from tests.report.dashboard.synthetic import GPU, MACHINE, save, save_asv

pytestmark = pytest.mark.slow
UNIT = re.compile(
    r"samples/s|seconds|\bms\b|bytes|MB|share of|\btimes?\b|workers|files|commit|release"
)
AXIS_TITLES = """async file => {
    const script = Object.assign(document.createElement('script'), { src: file });
    await new Promise(resolve => { script.onload = resolve; document.head.append(script) });
    const { data, layout } = script.figure;
    const names = data.flatMap(trace => [trace.xaxis ?? 'x', trace.yaxis ?? 'y']);
    const axes = [...new Set(names)].map(name => layout[name[0] + 'axis' + name.slice(1)] ?? {});
    return axes.filter(axis => axis.visible !== false).map(axis => axis.title?.text ?? '');
}"""


@pytest.mark.parametrize("page", ["phone", "laptop"], indirect=True)
def test_the_first_screen_says_what_is_fastest_and_what_got_slower(page, served):
    page.goto(f"{served}/index.html")
    expect(page.locator(".headlines li:visible", has_text="got slower")).to_be_in_viewport(ratio=1)
    row = page.locator("#fastest-for-each-workload tbody tr:visible").first
    expect(row).to_contain_text("num_workers=2")
    expect(row).to_be_in_viewport(ratio=1)


def test_a_long_history_is_folded_but_searched_linked_and_exported_whole(page, built, tmp_path):
    for day in range(2):
        save_asv(tmp_path / "results", day, {f"data.py:case{n:02}": 1.0 for n in range(70)})
    address = f"{built()}/history.html"
    page.goto(address)
    lines = page.locator(".strip:visible")
    expect(lines).to_have_count(10)
    assert page.evaluate("document.documentElement.scrollHeight") < 3 * 844
    with page.expect_download() as download:
        page.get_by_role("button", name="CSV").tap()
    assert len(download.value.path().read_text().splitlines()) == 71
    page.get_by_label("Search").fill("case69")
    expect(lines).to_have_count(1)
    last = lines.get_attribute("id")
    page.get_by_label("Search").fill("")
    page.get_by_role("button", name="Show 60 more").press("Enter")
    expect(lines).to_have_count(70)
    expect(lines.nth(10).locator("> summary")).to_be_focused()
    page.goto(f"{address}?source=asv#{last}")
    expect(page.locator(f"#{last} .card")).to_be_in_viewport()


def test_a_suite_of_results_is_folded_too(page, built, tmp_path):
    cases = [
        synthetic.result("data.py:make", 100, **{f"key{n}": v}) for n in range(20) for v in (1, 2)
    ]
    save(tmp_path / "results", 0, cases)
    site = built()
    for name, items, count in (
        ("results", "#latest-results tbody tr:visible", 40),
        ("delivery", "#other-settings .card:visible", 20),
    ):
        page.goto(f"{site}/{name}.html")
        page.get_by_role("button", name=re.compile(r"Show \d+ more")).tap()
        expect(page.locator(items)).to_have_count(count)


@pytest.fixture
def slowed(page, built, served, tmp_path):
    """A repository whose third commit of 16 is slower. Returns the site and that commit's page."""
    hashes = [commit(tmp_path, {".gitignore": "results", "day": str(day)}) for day in range(16)]
    for day, at in enumerate(hashes):
        save_asv(tmp_path / "results", day, {"a/b": 1.0}, {"a/b": 1 + (day >= 2)}, at=at)
    git(tmp_path, "remote", "add", "origin", f"{served}/repo.git")
    page.context.route(f"{served}/repo/**", lambda route: route.fulfill(body="a commit"))
    return built(), f"{served}/repo/commit/{hashes[2]}"


@pytest.mark.parametrize("how", ["tap", "keyboard"])
def test_an_older_culprit_commit_is_reached_without_a_mouse(page, slowed, how):
    def choose(target):
        target.tap() if how == "tap" else target.press("Enter")

    site, culprit = slowed
    for slug, place in (
        ("index", "#recent-regressions-and-improvements"),
        ("history", "#every-step"),
        ("history", ".strip"),
    ):
        page.goto(f"{site}/{slug}.html")
        if place == ".strip":
            choose(page.locator(".strip > summary"))
        choose(page.locator(place).get_by_role("link", name=culprit[-40:-32], exact=True))
        expect(page).to_have_url(culprit)


@pytest.mark.parametrize("page", ["laptop"], indirect=True)
def test_a_click_on_a_point_opens_its_commit(page, slowed):
    site, culprit = slowed
    page.goto(f"{site}/history.html")
    page.locator(".strip > summary").click()
    with page.context.expect_page() as opened:
        page.locator("[data-drawn] .point").nth(2).click(force=True)
    expect(opened.value).to_have_url(culprit)


def test_the_oldest_of_many_bisections_still_leads_to_its_culprit(page, built, tmp_path):
    results = tmp_path / "results"
    culprit = commit(tmp_path, {".gitignore": "results"})
    git(tmp_path, "remote", "add", "origin", "git@example.invalid:a/b.git")
    synthetic.save_investigations(tmp_path / "samples")
    [stored] = (tmp_path / "samples" / "bisections").iterdir()
    for day in range(30):
        text = stored.read_text().replace(synthetic.commit(25), "f" * 40 if day else culprit)
        document = json.loads(text) | {"created": f"2026-03-{day + 1:02}T00:00:00+00:00"}
        synthetic.write_json(results / "bisections" / f"{day}.json", document)
    page.goto(f"{built()}/history.html")
    page.get_by_role("button", name="Show 27 more").tap()
    link = page.locator("tr", has_text="culprit").get_by_role("link")
    expect(link).to_have_attribute("href", f"https://example.invalid/a/b/commit/{culprit}")


@pytest.mark.parametrize("scheme", ["http", "file"])
def test_back_keeps_the_theme_that_was_last_chosen(page, served, site, scheme):
    root = page.locator("html")
    page.goto(f"{served if scheme == 'http' else site.as_uri()}/index.html?theme=light")
    page.get_by_role("link", name="Loaders", exact=True).tap()
    page.get_by_label("Loader", exact=True).select_option("iterable")
    page.locator("#theme").tap()
    for slug in ("loaders", "index"):
        page.go_back()
        expect(page).to_have_url(re.compile(rf"{slug}\.html\?theme=dark$"))
        expect(root).to_have_attribute("data-theme", "dark")
    page.goto(page.url.replace("dark", "light"))
    expect(root).to_have_attribute("data-theme", "light")


def test_the_focus_survives_every_filter(page, served):
    page.goto(f"{served}/results.html")
    machine, search = page.get_by_label("Machine"), page.get_by_label("Search")
    for menu in (page.get_by_label("Source"), page.get_by_label("Loader", exact=True)):
        for key in ("ArrowDown", "ArrowUp"):
            menu.press(key)
            expect(menu).to_be_focused()
    page.locator("#elsewhere").get_by_role("button", name=GPU.machine).press("Enter")
    expect(machine).to_be_focused()
    search.press_sequentially("no such case")
    expect(search).to_be_focused()
    page.get_by_role("button", name="Clear the filters").press("Enter")
    expect(machine).to_be_focused()
    page.locator("#latest-results a:visible").first.focus()
    page.go_back()
    expect(machine).to_be_focused()


def test_a_link_that_names_a_machine_shows_that_machine_on_every_page(page, served, site):
    shown = f"[data-machine]:visible:not([data-machine=''], [data-machine='{GPU.machine}'])"
    files = [path.name for path in site.glob("*.html") if not path.name.startswith("loader-")]
    links = [f"{file}?machine={GPU.machine}" for file in (*files, "loader-mock-gpt.html")]
    for link in (*links, f"results.html?q=iterable&machine={GPU.machine}"):
        page.goto(f"{served}/{link}")
        assert page.get_by_label("Machine").input_value() == GPU.machine, link
        assert page.locator(shown).count() == 0, link
    page.locator("#elsewhere").get_by_role("button", name=MACHINE.machine).tap()
    expect(page.locator("#latest-results")).to_be_visible()


def test_a_link_may_name_a_machine_as_asv_does(page, built, tmp_path):
    results = tmp_path / "results"
    save(results, 0, [synthetic.result("mock-gpt/torch", 100)])
    save(results, 1, [synthetic.result("a.py:b", 9)], environment=replace(GPU, cpu="Other"))
    stored = save_asv(results, 0, {"a/b": 1.0})
    document = json.loads(stored.read_text())
    document["params"] |= {"machine": "a-host", "num_cpu": "2"}
    synthetic.write_json(stored, document)
    page.goto(f"{built()}/index.html?machine=a-host")
    expect(page.get_by_label("Machine")).to_have_value(MACHINE.machine)


def test_every_axis_of_every_chart_has_a_unit(page, served, site):
    page.goto(f"{served}/loaders.html")
    files = [f"charts/{path.name}" for path in site.glob("charts/*.js")]
    titles = {title for file in files for title in page.evaluate(AXIS_TITLES, file)}
    assert "samples/s" in titles
    assert {title for title in titles if not UNIT.search(title)} == set()
