"""The built book, opened from disk. ``make test`` builds it first."""

import json
import shutil
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

import pytest
from playwright.sync_api import sync_playwright

from cwlib import Settings, __version__
from cwlib.book import ROOT

SITE = ROOT / "_build/html/book"
CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(
    not (CHROMIUM and SITE.exists()), reason="needs Chromium and a build"
)
CUT_OFF = (
    "all => all.filter(box => box.scrollWidth > box.clientWidth + 1).map(box => box.innerText)"
)
# A row's name and its first value must fit, and the name must stay when the rest scrolls.
OUT_OF_VIEW = """all => all.filter(table => table.offsetWidth).filter(table => {
  const [name, value] = table.rows[0].cells, right = value.getBoundingClientRect().right;
  table.parentElement.scrollLeft = 999;
  return right > innerWidth || name.getBoundingClientRect().left < 0;
}).map(table => table.rows[0].innerText)"""


@pytest.fixture(scope="module")
def phone():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        yield browser.new_context(
            viewport={"width": 390, "height": 800}, offline=True, has_touch=True
        )


def watched(phone):
    page, faults = phone.new_page(), []
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("requestfailed", lambda request: faults.append(f"{request.url} {request.failure}"))
    return page, faults


@pytest.fixture(scope="module")
def tab(phone):
    """One for all the pages, since opening another takes half as long as a page does."""
    return watched(phone)


@pytest.fixture
def page(phone):
    page, faults = watched(phone)
    yield page
    page.close()
    assert not faults


@pytest.mark.parametrize(
    "path", sorted(SITE.rglob("*.html")), ids=lambda p: str(p.relative_to(SITE))
)
def test_page_is_whole_at_phone_width(tab, path):
    page, faults = tab
    faults.clear()
    page.goto(path.as_uri())
    assert page.locator(".math").count() == page.locator(".math:has(.katex)").count()
    assert page.locator(".katex-error").count() == 0
    for width in (390, 320):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.locator("div.math").evaluate_all(CUT_OFF) == []
    assert page.locator("article table").evaluate_all(OUT_OF_VIEW) == []
    for alt in page.locator("article img").evaluate_all("all => all.map(image => image.alt)"):
        assert alt and "_images" not in alt
    for link in map(urlparse, page.locator("a[href]").evaluate_all("all => all.map(a => a.href)")):
        assert link.scheme != "file" or Path(url2pathname(link.path)).exists()
    # Leaving the page before this one aborts what it was still loading.
    assert not [fault for fault in faults if "ERR_ABORTED" not in fault]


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


def picture(page):
    return page.locator(".walk canvas").evaluate("canvas => canvas.toDataURL()")


def test_a_chosen_patch_stays_and_every_temperature_shows(page):
    page.goto((SITE / "chapters/walks.html").as_uri())
    stage, slider = page.locator(".walk-stage"), page.locator(".walk input").first
    stage.click(position={"x": 150, "y": 90})
    chosen, box = picture(page), slider.bounding_box()
    page.mouse.move(box["x"], box["y"], steps=20)
    pictures = [picture(page)]
    for value in ("0.5", "1"):
        slider.fill(value)
        pictures.append(picture(page))
    assert pictures[0] == chosen and len(set(pictures)) == 3


def test_thumb_label_and_picture_agree_after_back(page):
    page.goto((SITE / "chapters/index.html").as_uri())
    slider = page.locator(".walk input")
    slider.fill("0.7")
    page.locator("article a[href*=slots]").first.click()
    page.wait_for_load_state()
    page.go_back()
    shown, value = picture(page), slider.input_value()
    assert float(page.locator(".walk output").inner_text()) == float(value)
    slider.dispatch_event("input")
    assert picture(page) == shown


def test_a_swipe_on_the_landing_photograph_scrolls(page):
    page.goto((SITE / "chapters/index.html").as_uri())
    box, touch = page.locator(".walk-stage").bounding_box(), page.context.new_cdp_session(page)
    for step, kind in enumerate(["touchStart", *["touchMove"] * 8, "touchEnd"]):
        points = [{"x": 200, "y": box["y"] + 250 - 25 * step}] * (kind != "touchEnd")
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    page.wait_for_function("scrollY > 50")


def test_a_tap_enlarges_a_figure(page):
    page.goto((SITE / "chapters/discovery.html").as_uri())
    page.locator(".cell_output > img").first.tap()
    assert page.locator("dialog.enlarged img").bounding_box()["width"] > 2 * 390
    page.keyboard.press("Escape")
    page.locator("dialog.enlarged").wait_for(state="detached")


def test_downloads_save_the_whole_source(page):
    saved = {}
    for name in ("chapters/photos", "model-card"):
        page.goto((SITE / f"{name}.html").as_uri())
        with page.expect_download() as download:
            page.locator(".btn-download-source-button").dispatch_event("click")
        saved[download.value.suggested_filename] = download.value.path().read_text()
    assert json.loads(saved["photos.ipynb"])["nbformat"] == 4
    assert saved["model-card.md"] == (ROOT / "cwlib/MODEL_CARD.md").read_text()


def test_a_search_lands_on_a_setting_with_its_default(page):
    page.goto(f"{(SITE.parent / 'search.html').as_uri()}?q=temperature")
    address = page.locator("ul.search a").first.evaluate("link => link.href")
    assert address.endswith("api/settings.html#cwlib.Settings.temperature")
    page.goto(address)
    for name in Settings().values():
        entry = page.locator(f"dl:has(> [id='cwlib.Settings.{name}'])")
        assert f"= {getattr(Settings(), name)!r}" in entry.locator("dt").inner_text()
        assert entry.locator("dd").inner_text().strip()


def test_the_book_says_how_to_cite_it_and_links_its_references(page):
    page.goto((SITE / "references.html").as_uri())
    assert f"cwlib {__version__}, under the Apache" in page.locator("article").inner_text()
    entries = page.locator("#references .citation")
    assert entries.count() == entries.filter(has=page.locator("a.external")).count() > 10
