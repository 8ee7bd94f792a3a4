"""Sites in real Chromium. A test with `page` also fails on a console error or a stray request."""

import shutil
import threading

import pytest

from bench_lib.report.dashboard.collect import collect
from bench_lib.report.dashboard.serve import server
from bench_lib.report.dashboard.site import build
from tests.report.dashboard.made_up_topics import save_topics
from tests.report.dashboard.synthetic import showcase
from tests.report.dashboard.test_watched import SAMPLE as WATCHED_RUN

SCREENS = {
    "phone": {"viewport": {"width": 390, "height": 844}, "has_touch": True},
    "laptop": {"viewport": {"width": 1280, "height": 800}},
}


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    """The folder of a site that has something on every page."""
    folder = tmp_path_factory.mktemp("dashboard")
    showcase(folder / "results")
    save_topics(folder / "results")
    (folder / "results" / "watched").mkdir()
    shutil.copy(WATCHED_RUN, folder / "results" / "watched")
    build(collect(folder / "results"), folder / "site")
    return folder / "site"


@pytest.fixture(scope="module")
def served(site):
    """The address of that site, under a sub-path."""
    with server(site.parent, 0) as listening:
        threading.Thread(target=listening.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{listening.server_port}/site"
        listening.shutdown()


@pytest.fixture
def built(tmp_path):
    """A function that builds the site of `tmp_path / "results"`, and returns its address."""

    def address(results=tmp_path / "results"):
        build(collect(results), tmp_path / "site")
        return (tmp_path / "site").as_uri()

    return address


@pytest.fixture
def page(request, browser, tmp_path_factory):
    """A tab on a phone, or on the one of `SCREENS` that is given as an indirect parameter."""
    from playwright.sync_api import expect  # The oldest versions' environment lacks it.

    expect.set_options(timeout=120_000)
    problems, requests = [], []
    with browser.new_context(**SCREENS[getattr(request, "param", "phone")]) as context:
        page = context.new_page()
        page.on("console", lambda line: line.type in ("error", "warning") and problems.append(line))
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", lambda sent: requests.append(sent.url))
        yield page
    assert problems == []
    own = (tmp_path_factory.getbasetemp().as_uri(), "http://127.0.0.1:")
    assert [url for url in requests if not url.startswith(own)] == []
