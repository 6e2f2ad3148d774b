"""The built book, opened from disk. ``make test`` builds it first."""

import shutil
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

import pytest
from playwright.sync_api import sync_playwright

from cwlib.book import ROOT

SITE = ROOT / "_build/html/book"
CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(
    not (CHROMIUM and SITE.exists()), reason="needs Chromium and a build"
)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def page(browser):
    page, faults = (
        browser.new_page(viewport={"width": 390, "height": 800}, offline=True, has_touch=True),
        [],
    )
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("requestfailed", lambda request: faults.append(request.url))
    yield page
    page.close()
    assert not faults


@pytest.mark.parametrize(
    "path", sorted(SITE.rglob("*.html")), ids=lambda p: str(p.relative_to(SITE))
)
def test_page_is_whole_at_phone_width(page, path):
    page.goto(path.as_uri())
    assert page.locator(".math").count() == page.locator(".math:has(.katex)").count()
    assert page.locator(".katex-error").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    for alt in page.locator("article img").evaluate_all("all => all.map(image => image.alt)"):
        assert alt and "_images" not in alt
    for link in map(urlparse, page.locator("a[href]").evaluate_all("all => all.map(a => a.href)")):
        assert link.scheme != "file" or Path(url2pathname(link.path)).exists()


@pytest.mark.parametrize("chapter", ["index", "walks"])
def test_the_walk_figures_answer_pointer_touch_and_keys(page, chapter):
    page.goto((SITE / f"chapters/{chapter}.html").as_uri())
    stage, sliders, address = page.locator(".walk-stage"), page.locator(".walk input"), page.url
    actions = [
        lambda: None,
        lambda: stage.hover(position={"x": 20, "y": 200}),
        lambda: stage.tap(position={"x": 150, "y": 90}),
        lambda: [stage.press("ArrowRight") for _ in range(8)],
        lambda: [sliders.first.press("ArrowLeft") for _ in range(4)],
        {
            "index": page.get_by_role("button", name="Coffee").click,
            "walks": lambda: sliders.last.fill("0.9"),
        }[chapter],
    ]
    pictures = set()
    for action in actions:
        action()
        pictures.add(page.locator(".walk canvas").evaluate("canvas => canvas.toDataURL()"))
    assert len(pictures) == len(actions)
    assert page.url == address


def test_the_film_of_training_answers_touch_and_keys(page):
    page.goto((SITE / "chapters/training.html").as_uri())
    slider, frames = page.locator(".film input"), set()
    for action in (lambda: None, lambda: slider.press("ArrowRight"), slider.tap):
        action()
        frames.add(page.locator(".film img").get_attribute("src"))
    assert len(frames) == 3
