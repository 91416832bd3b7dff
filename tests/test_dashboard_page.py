"""The page in Chromium. AANGEL_SCREENSHOTS names a folder in which to keep pictures of it."""

import contextlib
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect, sync_playwright

from aangel.launch.cluster import EmbeddedCluster
from tests.support import succeed
from tests.watched import MARKUP, watched

_NO_OUTSIDE = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs Chromium, as `chromium`")
    with sync_playwright() as playwright:
        flags = [_NO_OUTSIDE, "--no-proxy-server"]
        yield playwright.chromium.launch(executable_path=chromium, args=flags)


@contextlib.contextmanager
def opened(browser, url, **settings):
    """Nothing may go wrong on the page, run on it, or be fetched from elsewhere."""
    page, faults, fetched = browser.new_page(**settings), [], []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda line: faults.append(line.text))
    page.on("request", lambda request: fetched.append(request.url))
    page.goto(url)
    yield page
    assert not faults
    assert page.evaluate("window.ran") is None and page.locator("img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert set(fetched) <= {url, url.replace("/?", "/updates?")}
    page.close()


def photograph(page, name):
    if folder := os.environ.get("AANGEL_SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{name}.png", full_page=True)


def test_a_hundred_workers_live_and_then_finished(browser, tmp_path):
    cluster = EmbeddedCluster(100, 4, 1)
    with (
        watched(cluster, tmp_path, 37, 0.15, sync="ssp", staleness=3) as job,
        opened(browser, job.url) as page,
    ):
        expect(page.locator("#verdict")).to_contain_text("worker 37 is")
        expect(page.locator("#workers tbody tr").first).to_contain_text("worker 37")
        assert page.locator("#workers tbody tr").count() == 100
        assert page.locator("#servers tbody tr").count() == 4
        assert page.locator("#clocks .slow").bounding_box()["width"] >= 4
        expect(page.locator("#stage")).not_to_have_text(page.locator("#stage").text_content())
        expect(page.locator("#logs")).to_contain_text(MARKUP)
        expect(page.locator("#charts")).to_contain_text(MARKUP)
        photograph(page, "live")
        (tmp_path / "stop").touch()
        expect(page.locator("#state")).to_have_text("finished")


@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (390, "dark")])
def test_a_report_opens_from_its_file_with_names_as_text(browser, tmp_path, width, scheme):
    name, data = MARKUP.replace('"', "'"), tmp_path / "<b>rows.csv"
    rows = (f"{row % 7},{'<i>yes' if row % 7 > 2 else '<!--no'}\n" for row in range(200))
    data.write_text(f"{name},label\n" + "".join(rows))
    words = ("train", "gbdt", data, "--label", "label", "--valid", data, "--model", tmp_path / "m")
    with ThreadPoolExecutor() as elsewhere:  # Playwright has a loop running on this thread.
        elsewhere.submit(succeed, *words).result()
    settings = {"viewport": {"width": width, "height": 800}, "color_scheme": scheme}
    with opened(browser, (tmp_path / "m.html").as_uri(), **settings) as page:
        expect(page.locator("#state")).to_have_text("finished")
        expect(page.locator("#title")).to_contain_text("<b>rows.csv")
        for text in (name, "<i>yes", "<!--no"):
            expect(page.locator("#data")).to_contain_text(text)
        expect(page.locator(".u-legend").first).to_contain_text("valid_logloss")
        photograph(page, f"report-{scheme}")
