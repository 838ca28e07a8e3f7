"""The page, in a real browser."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.compare.tables import engine, table
from tokenmill.compare.measure import measure
from tokenmill.compare.page import render_page
from tokenmill.compare.passages import choose_passages, tokenize_passage
from tokenmill.compare.probe import Probe

MARKUP = "</span></div><script>document.title='x'</script><img src=x.png> &amp; {{ 7*7 }}\n  λ😀"
DOMAIN = '<b>"code"</b>'


@pytest.fixture
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if program is None:
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


def test_the_page_stands_alone_and_shows_text_as_text(browser, tmp_path):
    probe = Probe.of(table(**{DOMAIN: [MARKUP + "\u202e"], "web": ["abab", "ababab"]}))
    engines = [engine("a", "b", " ", "<img src=x.png>"), engine("ab", " ", "</div>")]
    measured = {f"tokenizer/t@{number}": measure(each, probe) for number, each in enumerate(engines)}
    passages = {
        title: [tokenize_passage(each, text) for each in engines] for title, text in choose_passages(probe).items()
    }
    path = tmp_path / "page.html"
    path.write_text(render_page(measured, passages, ["<i>a warning</i>"]), "utf-8")

    page, requests, complaints = browser.new_context(offline=True).new_page(), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.goto(path.as_uri())
    assert (requests, complaints, page.title()) == ([path.as_uri()], [], "Tokenizers compared")
    assert page.locator("script, img, b, i").count() == 0

    shown = page.locator(".passage", has_text=DOMAIN).locator(".tokens")
    assert shown.all_text_contents() == [MARKUP + "\\u202e"] * 2
    left, right = (card.bounding_box() for card in shown.all())
    assert left["y"] == right["y"] and left["x"] + left["width"] < right["x"]
    assert shown.first.locator("span", has_text="😀").get_attribute("data-tokens") == "4"
    colours = shown.first.locator("span").evaluate_all("spans => spans.map(s => getComputedStyle(s).backgroundColor)")
    assert all(colours[at] != colours[at + 1] for at in range(len(colours) - 1))

    bits = [f"{each.bits_per_byte:.3f}" for each in measured.values()]
    assert page.locator("#summary .bits").all_text_contents() == bits

    short, long = (
        bar.bounding_box()["width"] for bar in page.locator("#domains tbody", has_text="web").locator("rect").all()
    )
    assert long == pytest.approx(2 * short, rel=0.01)

    long_names = {f"tokenizer/{'w' * 60}@{number}": each for number, each in enumerate(measured.values())}
    page.set_viewport_size({"width": 360, "height": 700})
    page.set_content(render_page(long_names, passages, [], [f"<b>{ref}</b>" for ref in long_names]))
    assert page.locator(".verdict").all_text_contents() == [f"<b>{ref}</b>" for ref in long_names]
    assert max(page.locator(".main").evaluate_all("all => all.map(td => td.getBoundingClientRect().right)")) <= 360
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert page.get_by_text("MB/s").count() == 0
