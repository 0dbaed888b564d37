import shutil

import pytest

# A fresh browser would otherwise contact its maker.
OFFLINE_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        pytest.skip("the page is tested in Chromium, which is not on the PATH")
    api = pytest.importorskip("playwright.sync_api", reason="Playwright drives the browser")
    with api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=OFFLINE_FLAGS)
        yield browser
        browser.close()


@pytest.fixture
def page(browser):
    """The test fails if what it opens reports an error or asks for a second file."""
    page = browser.new_page(viewport={"width": 1280, "height": 900})
    errors, requests = [], set()
    page.on("pageerror", lambda error: errors.append(error.message))
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("request", lambda request: requests.add(request.url))
    yield page
    page.close()
    assert errors == []
    assert len(requests) == 1
