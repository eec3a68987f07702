"""The report, in a real browser. Each test leaves a screenshot in its temporary folder."""

import base64
import io
import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
from browser import EDGES
from command import model, nightglass
from labelled_scenes import (
    DISC,
    SHAPES,
    SQUARE,
    WIDTH,
    clean_picture,
    data_file,
    guessing_model,
    relabelled,
    save,
    scenes,
)
from serve_command import wait_for

MATRIX = "[...it.querySelectorAll('td')].map(cell => Number(cell.querySelector('b')?.textContent ?? 0))"


@pytest.fixture
def browser(shared_browser, tmp_path):
    yield shared_browser
    shared_browser.screenshot(tmp_path / "page.png")
    assert shared_browser.seen("Runtime.exceptionThrown") + shared_browser.seen("Log.entryAdded") == []
    asked = [event["request"]["url"] for event in shared_browser.seen("Network.requestWillBeSent")]
    assert [url for url in asked if not url.startswith("data:")] == [shared_browser.value("location.href")]
    assert not re.search("NaN|undefined|null|Infinity", shared_browser.each("main", "it.innerText")[0])
    assert shared_browser.value("document.documentElement.scrollWidth <= innerWidth")


@pytest.fixture
def show(browser, tmp_path):
    """Opens a report after its folder has moved and its pictures have gone. Returns the JSON."""

    def show(data, *arguments):
        figures = nightglass("eval", data, *arguments, "--json", "--report", tmp_path / "made").only
        for picture in [*tmp_path.glob("*.png"), *tmp_path.glob("*.jpg")]:
            picture.unlink()
        url = (shutil.move(tmp_path / "made", tmp_path / "moved #1") / "index.html").as_uri()
        browser.open(url)
        wait_for(lambda: browser.value("[location.href, document.readyState]") == [url, "complete"])
        return figures

    return show


def click(browser, selector):
    browser.value(f"document.querySelector(`{selector}`).click()")


def shown_picture(browser, selector):
    address = browser.each(selector, "it.src")[0]
    return PIL.Image.open(io.BytesIO(base64.b64decode(address.partition(",")[2], validate=True)))


def test_the_page_shows_the_figures_of_the_json(browser, show, tmp_path):
    figures = show(scenes(tmp_path, 70), *SHAPES)
    suspects = sum(figures["suspect_counts"].values())
    tiles = [float(text) for text in browser.each(".tile strong")]
    assert tiles == pytest.approx([figures["map"], figures["ap"], figures["best_threshold"], suspects], abs=0.0005)
    order = [["red square", "blue disc", "background"].index(name) for name in browser.each("#matrix tbody th")]
    assert browser.each("#matrix tbody tr", MATRIX) == np.array(figures["confusion"])[order][:, order].tolist()
    assert browser.each("#sizes .measure b")[::2] == [
        f"{figures['ap_small']:.3f}",
        f"{figures['ap_medium']:.3f}",
        "\N{EN DASH}",
    ]
    assert len(browser.each("#threshold .curve")) == 3

    assert len(browser.each("#precision .curve")) == 2
    click(browser, ".switch")
    assert len(browser.each("#precision .curve")) == 1
    click(browser, "#class-table thead button")
    assert browser.each("#class-table tbody th") == ["blue disc", "red square"]

    click(browser, "#worst .more")
    assert browser.each("#worst .path") == [Path(image["source"]).name for image in figures["worst_images"]]
    wait_for(lambda: set(browser.each("#worst img", "it.naturalWidth")) == {WIDTH})
    for kind, count in figures["suspect_counts"].items():
        click(browser, f"#suspects [value={kind}]")
        assert len(browser.each("#suspects tbody tr")) == count


def test_boxes_lie_on_an_upright_picture(browser, show, tmp_path):
    """The file is large, and stored on its side."""
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    stored = clean_picture().resize((2560, 1920)).transpose(PIL.Image.Transpose.ROTATE_90)
    lost = (5, 3, 20, 20)
    show(data_file(tmp_path, [save(tmp_path / "a.jpg", stored, [(0, DISC[1]), (0, lost)], exif=exif)]), *SHAPES)

    picture = shown_picture(browser, "#worst img")
    assert picture.size == (853, 640)
    assert np.abs(np.array(picture.resize(clean_picture().size), int) - np.array(clean_picture())).mean() < 4
    ((x, y, right, _),) = browser.each("#worst img", EDGES)
    for verdict, (left, top, width, height) in {
        "confused": DISC[1],
        "false_positive": SQUARE[1],
        "missed": lost,
    }.items():
        (edges,) = browser.each(f"#worst .box.{verdict}", EDGES)
        pixels = (np.array(edges) - [x, y, x, y]) * WIDTH / (right - x)
        assert pixels == pytest.approx([left, top, left + width, top + height], abs=2)

    part = shown_picture(browser, "#suspects img")  # of the unlabelled square
    ((x, y, right, bottom),), (edges,) = browser.each("#suspects img", EDGES), browser.each("#suspects .box", EDGES)
    inside = part.crop(tuple((np.array(edges) - [x, y, x, y]) / ([right - x, bottom - y] * 2) * (part.size * 2)))
    assert np.array(inside).mean((0, 1)) == pytest.approx(clean_picture().getpixel((26, 65)), abs=25)

    click(browser, ".switches .missed")
    assert browser.each("#worst .box.missed", "it.offsetWidth") == [0]
    click(browser, "#worst figure button")
    assert browser.each("dialog[open] .path") == [str(tmp_path / "a.jpg")]
    assert browser.each("dialog img", "it.offsetWidth > 600") == [True]


def test_names_and_paths_stay_text(browser, show, tmp_path):
    names = ["</script><img src=x onerror=window.injected=1><!--\"'&amp;@DATA@", "\u05db\u05dc\u05d1 \u202ex\x1b"]
    (tmp_path / "odd.names").write_text("\n".join(names), encoding="utf-8")
    picture = save(tmp_path / os.fsdecode(b'<b onclick="x">\xff&lt;.png'), clean_picture(), [(0, DISC[1]), SQUARE])
    show(data_file(tmp_path, [picture]), *model(names=tmp_path / "odd.names"))
    assert browser.each("#class-table tbody bdi") == [names[0], "\u05db\u05dc\u05d1 \\u202ex\\u001b"]
    assert browser.each("#worst .path") == ['<b onclick="x">\ufffd&lt;.png']
    assert browser.value("[window.injected, document.scripts.length]") == [None, 2]
    assert browser.each("img:not([src^='data:']), [onclick]") == []


@pytest.mark.parametrize("classes", [1, 80, 1000])
def test_any_number_of_classes(browser, show, tmp_path, classes):
    figures = show(scenes(tmp_path, 60, classes), *guessing_model(tmp_path, classes), "--iou", 0.3)
    assert len(browser.each("#matrix tbody tr")) == min(classes + 1, 18)
    counts = [re.search(r"\n([\d,]+), ", title)[1] for title in browser.each("#matrix td[title]", "it.title")]
    assert sum(int(count.replace(",", "")) for count in counts) == sum(
        count for *_, count in figures["confusion_cells"]
    )
    assert len(browser.each("#class-table tbody tr")) == min(classes, 12)
    if classes > 1:
        click(browser, "#confusion [value=many]")
        assert 18 < len(browser.each("#matrix tbody tr")) <= 102
        rare = next(one["name"] for one in reversed(figures["classes"]) if one["truths"] == 1)
        browser.each("[type=search]", f"(it.value = '{rare}', it.oninput())")
        assert f"class {rare}" in browser.each("#class-table tbody th")
    assert browser.value("document.querySelectorAll('*').length") < 30_000


def test_no_detections(browser, show, tmp_path):
    figures = show(scenes(tmp_path, 6), *guessing_model(tmp_path, 2, bias=-20))
    assert (figures["best_threshold"], figures["suspect_counts"]["nothing_there"]) == (None, 0)
    assert "No detection is right, so no threshold is better than another." in browser.each(".empty")
    assert len(browser.each("#worst .box.missed")) == len(browser.each("#worst .box")) == figures["fn"] > 0


def test_no_labels(browser, show, tmp_path):
    """Label files without any box are refused, but a COCO file may have none for the listed pictures."""
    data = relabelled(tmp_path, a=[])
    assert "no image has a box" in nightglass("eval", data, *SHAPES, "--report", tmp_path / "made", status=1).err
    assert not (tmp_path / "made").exists()
    coco = {
        "categories": [{"id": 1, "name": "red square"}, {"id": 2, "name": "blue disc"}],
        "images": [{"id": 1, "file_name": "a.png"}, {"id": 2, "file_name": "b.png"}],
        "annotations": [{"id": 1, "image_id": 2, "category_id": 1, "bbox": [11, 50, 30, 30]}],
    }
    (tmp_path / "coco.json").write_text(json.dumps(coco))
    figures = show(data, *SHAPES, "--annotations", tmp_path / "coco.json")
    assert (figures["confusion"], figures["best_threshold"]) == ([[0, 0, 0], [0, 0, 0], [1, 1, 0]], None)
    assert "No picture has a label." in browser.each(".empty")


def test_no_mistakes_on_a_phone(browser, show, tmp_path):
    show(relabelled(tmp_path, a=[SQUARE, DISC]), *SHAPES)
    assert browser.each("section > .empty") == ["No picture has a mistake.", "No label looks wrong."]
    browser.call("Emulation.setDeviceMetricsOverride", width=390, height=800, deviceScaleFactor=1, mobile=False)
    fits = browser.value("document.documentElement.scrollWidth <= 390")
    browser.call("Emulation.clearDeviceMetricsOverride")
    assert fits


def test_a_classifier(browser, show, tmp_path):
    """The network has no weights: it ranks red, green and blue by how much of each a picture has."""
    (tmp_path / "rgb.cfg").write_text("[net]\nwidth=2\nheight=2\nchannels=3\n[avgpool]\n[softmax]\n")
    colours = {"red_1": (200, 0, 0), "red_2": (90, 120, 0), "blue_1": (250, 0, 0)}
    for name, colour in colours.items():
        PIL.Image.new("RGB", (8, 8), colour).save(tmp_path / f"{name}.png")
    data = data_file(tmp_path, [tmp_path / f"{name}.png" for name in colours], 3)
    (tmp_path / "rgb.list").write_text("red\ngreen\nblue\n")
    data.write_text(data.read_text() + "labels=rgb.list\nnames=rgb.list\n")
    figures = show(data, tmp_path / "rgb.cfg")
    assert figures["confusion"] == [[1, 1, 0], [0, 0, 0], [1, 0, 0]]
    assert [(one["name"], one["predicted"]["name"]) for one in figures["worst_images"]] == [
        ("blue", "red"),
        ("red", "green"),
    ]
    assert browser.each("#worst .path") == ["blue_1.png", "red_2.png"]
    assert browser.each("#matrix tbody th") == ["red", "blue", "green"]
    assert browser.each("#matrix tbody tr", MATRIX) == [[1, 0, 1], [1, 0, 0], [0, 0, 0]]
