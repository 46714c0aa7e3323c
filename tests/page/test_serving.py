"""The page's files, its policy and its colours."""

import re

import pytest
from playwright.sync_api import Error, expect

from servers import REPOSITORY

SOURCES = REPOSITORY / "src/http/page"


def test_every_file_is_built_in_and_needs_no_token(start_small):
    service = start_small(read_token="read", admin_token="admin")
    files = {f"/page/{path.name}": path for path in SOURCES.iterdir() if path.suffix != ".build"}
    for target, path in (files | {"/": SOURCES / "index.html"}).items():
        response = service.get(target)
        assert (response.status, response.body) == (200, path.read_bytes()), target
        assert response.headers["X-Content-Type-Options"] == "nosniff"
        policy = dict(
            d.split(" ", 1) for d in response.headers["Content-Security-Policy"].split("; ")
        )
        assert (
            policy["default-src"] == policy["frame-ancestors"] == policy["form-action"] == "'none'"
        )
        assert set(policy.values()) == {"'none'", "'self'", "'script'"}

    for target in ["/page/meson.build", "/page/", "/page/..%2Fpage.c", "/page/main.js/x", "//"]:
        assert service.get(target).error_code == "not_found", target
    assert service.post("/").headers["Allow"] == "GET, HEAD"


def test_the_browser_refuses_to_make_markup_of_a_string(start_small, browser):
    with browser.new_page() as page:
        page.goto(start_small().url)
        with pytest.raises(Error, match="TrustedHTML"):
            page.evaluate("document.body.innerHTML = '<b>'")


def test_it_does_not_run_in_a_frame(start_small, browser):
    service = start_small()
    with browser.new_page() as page:
        page.goto(f"{service.url}/health")
        with page.expect_response(f"{service.url}/"):
            page.set_content('<iframe src="/"></iframe>')
        [frame] = page.main_frame.child_frames
        frame.wait_for_load_state()
        assert not frame.get_by_text("Try a lookup").is_visible()


def luminance(colour):
    """As WCAG defines it, of rgb(…)."""
    channels = [int(number) / 255 for number in re.findall(r"\d+", colour)]
    red, green, blue = (
        c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels
    )
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue


def test_text_stands_out_in_light_and_dark(start_small, visit):
    page = visit(start_small().url)
    expect(page.locator("#overall")).to_have_text("Healthy")
    resolve = """(name) => {
        document.head.style.color = `var(--${name})`;
        return getComputedStyle(document.head).color;
    }"""
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        grounds = [luminance(page.evaluate(resolve, name)) for name in ("page", "card", "sunken")]
        assert {ground > 0.5 for ground in grounds} == {scheme == "light"}
        for name in ("text", "muted", "accent", "ok", "degraded", "down"):
            ink = luminance(page.evaluate(resolve, name))
            for ground in grounds:
                assert (max(ink, ground) + 0.05) / (min(ink, ground) + 0.05) >= 4.5, (scheme, name)
