import functools
import http.server
import shutil
import threading

import pytest

WEBGPU = ["--enable-unsafe-webgpu", "--use-webgpu-adapter=swiftshader"]
OFFLINE = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]


class QuietHandler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *message):
        pass


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api", reason="the browser tests need: pip install playwright")
    if (program := shutil.which("chromium") or shutil.which("chromium-browser")) is None:
        pytest.skip("the browser tests need chromium on the PATH")
    with api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=WEBGPU + OFFLINE)
        yield browser
        browser.close()


@pytest.fixture
def page(browser):
    """A tab. An exception that its scripts leave uncaught fails the test."""
    context, errors = browser.new_context(viewport={"width": 1000, "height": 600}), []
    context.set_default_timeout(120_000)
    page = context.new_page()
    page.on("pageerror", lambda error: errors.append(error))
    yield page
    context.close()
    assert not errors


@pytest.fixture
def site(tmp_path):
    """The address at which `tmp_path` is served."""
    handler = functools.partial(QuietHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
