"""The page, in a real browser. Each test leaves a screenshot in its temporary folder."""

import shutil

import PIL.Image
import pytest
from browser import EDGES
from command import MESSY, PICTURE
from serve_command import DEMO_PICTURE, serving, shapes_model, wait_for

MARKUP = "<img src=x onerror=window.injected=1>"


@pytest.fixture
def browser(shared_browser, tmp_path):
    yield shared_browser
    shared_browser.screenshot(tmp_path / "page.png")
    assert shared_browser.seen("Runtime.exceptionThrown") == []


def test_a_dropped_picture_gets_its_boxes_and_the_threshold_moves(browser, tmp_path):
    with serving("demo") as server:

        def assert_shows(threshold):
            answer = server.post(f"/v1/detect/demo?threshold={threshold}", DEMO_PICTURE.read_bytes()).ok
            browser.wait_for_text("#status", f"demo.jpg, 640\N{MULTIPLICATION SIGN}480: {len(answer['detections'])} ")
            assert browser.each("#results .name") == [found["name"] for found in answer["detections"]]
            ((x, y, right, _),) = browser.each("#picture", EDGES)
            scale = (right - x) / 640
            for shown, found in zip(reversed(browser.each(".box", EDGES)), answer["detections"], strict=True):
                left, top, width, height = found["box"]
                edges = [max(left, 0), max(top, 0), min(left + width, 640), min(top + height, 480)]
                assert shown == pytest.approx([a * scale + b for a, b in zip(edges, [x, y] * 2, strict=True)], abs=1)
            return len(answer["detections"])

        browser.open(server.url)
        browser.wait_for_text("#model", "demo")
        browser.drop(DEMO_PICTURE)
        usual = assert_shows(0.25)
        wait_for(lambda: browser.each("#picture", "it.naturalWidth") == [640])
        browser.screenshot(tmp_path / "usual.png")
        with PIL.Image.open(tmp_path / "usual.png") as screenshot:
            colours = screenshot.convert("RGB").getcolors(1 << 24)
        assert len(colours) > 1000  # a photograph
        assert sum(count for count, colour in colours if colour == (245, 216, 71)) > 1000  # the first class's boxes

        browser.press("#threshold", "Home", 36)
        assert assert_shows(0.01) > usual
        browser.press("#threshold", "End", 35)
        assert assert_shows(1) == 0

        asked = [event["request"]["url"] for event in browser.seen("Network.requestWillBeSent")]
        assert sum("/v1/detect/" in url for url in asked) == 1
        assert all(url.startswith((server.url, f"blob:{server.url}", "data:")) for url in asked)
        assert browser.seen("Log.entryAdded") == []


def test_names_stay_text_and_a_key_is_asked_for(browser, colours, tmp_path):
    model = shapes_model(tmp_path / f"{MARKUP}?#", [MARKUP, "<b>&amp;"])
    picture = shutil.copyfile(PICTURE, tmp_path / f"{MARKUP}.png")
    broken = shutil.copyfile(MESSY / "images/cut-short.png", tmp_path / f"{MARKUP}-cut.png")
    with serving(model, colours, "--api-key", "sesame") as server:
        browser.open(server.url)
        browser.wait_for_text("#status", "needs an API key")
        browser.each("#key", "it.focus()")
        browser.call("Input.insertText", text="sesame")
        browser.each("#key", "it.blur()")
        browser.wait_for_text("#model", MARKUP)

        browser.drop(broken)
        browser.wait_for_text("#status", f"{MARKUP}-cut.png: is cut short")
        assert len(browser.each("img, b")) == 1
        browser.drop(picture)
        browser.wait_for_text("#status", f"{MARKUP}.png, ")
        assert browser.each("#results .name") == ["<b>&amp;", MARKUP]
        assert browser.each(".box") == [f"{MARKUP} 1.00", "<b>&amp; 1.00"]
        assert len(browser.each("img, b")) == 1
        assert browser.value("window.injected") is None
        browser.screenshot(tmp_path / "names.png")

        browser.press("#model", "ArrowDown", 40)
        browser.wait_for_text("#results", "green")
        assert browser.each(".box") == []
