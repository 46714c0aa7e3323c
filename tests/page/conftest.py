import contextlib

import pytest

from .browser import chromium


@pytest.fixture(scope="session")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser, cleanup):
    """visit(url, **options): the page in a new profile, with Playwright's options for a context.

    The test fails if a script throws, breaks the page's policy, or asks for anything outside `url`.
    `page.clock.fast_forward` brings the next refresh forward.
    """
    faults = []

    def visit(url, **options):
        def note_message(message):
            # The browser logs each 4xx and 5xx, which many tests bring about.
            if message.type == "error" and "Failed to load resource" not in message.text:
                faults.append(message.text)

        def note_request(request):
            if not request.url.startswith(f"{url}/"):
                faults.append(request.url)

        page = cleanup.enter_context(contextlib.closing(browser.new_context(**options))).new_page()
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("console", note_message)
        page.on("request", note_request)
        page.clock.install()
        page.goto(f"{url}/")
        return page

    yield visit
    assert faults == []


@pytest.fixture
def start_small(sqlite, start_service):
    """start_small(**settings): a dimserve over SQLite, whose dim_city has the ids 1 to 100."""
    sqlite.execute("""
        CREATE TABLE dim_city (id INTEGER PRIMARY KEY, name TEXT);
        WITH RECURSIVE ids(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM ids WHERE n < 100)
        INSERT INTO dim_city SELECT n, 'city ' || n FROM ids;
    """)
    return lambda **settings: start_service(database=sqlite.url, **settings)
