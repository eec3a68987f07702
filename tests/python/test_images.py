"""Every form of image, with the images rows of tests/data/messy/README.md."""

import io
import tracemalloc

import numpy as np
import PIL.Image
import pytest
from samples import CLEAN, IMAGES, PICTURE, ROOT, OnlyDLPack, assert_found, load, rgb, varied_images

import nightglass as ng

GREY = [("blue disc", 0.79, (83, 40, 31, 31)), ("red square", 0.81, (9, 49, 31, 30))]

FORMS = {
    "path": lambda path: path,
    "str": str,
    "bytes": lambda path: path.read_bytes(),
    "bytearray": lambda path: bytearray(path.read_bytes()),
    "memoryview": lambda path: memoryview(path.read_bytes()),
    "fromfile": lambda path: np.fromfile(path, np.uint8),
    "pil": lambda path: PIL.Image.open(io.BytesIO(path.read_bytes())),
}


@pytest.fixture(params=FORMS)
def form(request):
    return FORMS[request.param]


def test_lossless_twins(model, form):
    for name in ["clean.png", "alpha.png", "palette.png", "rgb16.png", "plain.tif"]:
        assert_found(model.detect(form(IMAGES / name)), CLEAN)


def test_jpeg_twins(model, form):
    for name in ["clean.jpg", "exif-3.jpg", "exif-6.jpg", "exif-8.jpg", "progressive.jpg", "cmyk.jpg"]:
        assert_found(model.detect(form(IMAGES / name)), CLEAN, pixels=2, confidence=0.02)


def test_grey_twins(model, form):
    for name in ["gray-as-rgb.png", "gray.png", "gray16.png"]:
        assert_found(model.detect(form(IMAGES / name)), GREY)


def test_exif_can_be_ignored(model, form):
    drawn = model.detect(form(IMAGES / "exif-6.jpg"), ignore_exif=True).draw()
    assert (drawn.width, drawn.height) == (96, 128)


def test_bgr_is_only_about_arrays_of_pixels(model, clean, form):
    assert model.detect(form(PICTURE), bgr=True) == clean


@pytest.mark.parametrize("orientation", range(10))
def test_pil_images_are_turned_as_files_are(model, orientation):
    exif = PIL.Image.Exif()
    exif[0x0112] = orientation
    encoded = io.BytesIO()
    PIL.Image.fromarray(rgb()).save(encoded, "PNG", exif=exif)
    assert np.array_equal(model.detect(PIL.Image.open(encoded)).draw(), model.detect(encoded.getvalue()).draw())


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "PA", "RGBA", "RGBX", "CMYK", "YCbCr", "HSV"])
def test_pil_modes(model, mode):
    image = PIL.Image.fromarray(rgb()).convert(mode)
    assert model.detect(image) == model.detect(np.asarray(image.convert("RGB")))


@pytest.mark.parametrize(("dtype", "scale"), [("<u2", 257), (">u2", 257), ("i4", 257), ("f4", 1 / 255)])
def test_deep_pil_modes(model, dtype, scale):
    with PIL.Image.open(IMAGES / "gray.png") as grey:
        assert_found(model.detect(PIL.Image.fromarray((np.asarray(grey, float) * scale).astype(dtype))), GREY)


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("cut-short.jpg", "cut short"),
        ("cut-short.png", "cut short"),
        ("empty.jpg", "empty"),
        ("web-page.jpg", "HTML"),
    ],
)
def test_bad_files(model, name, reason):
    with pytest.raises(ng.InputError, match=f"{name}.*{reason}"):
        model.detect(IMAGES / name)
    with pytest.raises(ng.InputError, match=reason):
        model.detect((IMAGES / name).read_bytes())


def test_a_bad_pil_image(model):
    with PIL.Image.open(IMAGES / "cut-short.png") as image, pytest.raises(ng.InputError, match=r"cut-short\.png"):
        model.detect(image)


def read_only(pixels):
    pixels.flags.writeable = False
    return pixels


LAYOUTS = {
    "plain": lambda pixels: pixels,
    "read-only": read_only,
    "fortran": np.asfortranarray,
    "planes": lambda pixels: pixels.transpose(2, 0, 1).copy().transpose(1, 2, 0),
    "backwards": lambda pixels: pixels[::-1, ::-1, ::-1].copy()[::-1, ::-1, ::-1],
    "gaps": lambda pixels: pixels.repeat(2, 0).repeat(3, 1)[::2, ::3],
    "alpha": lambda pixels: np.dstack([pixels, pixels[..., :1]]),
    "dlpack": OnlyDLPack,
    "memoryview": memoryview,
}
SAMPLES = {"uint8": (np.uint8, 1), "uint16": (np.uint16, 257), "float32": (np.float32, 1 / 255)}


@pytest.mark.parametrize("sample", SAMPLES)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_arrays_are_read_in_place(model, clean, layout, sample):
    dtype, scale = SAMPLES[sample]
    pixels = rgb().astype(dtype) * dtype(scale)
    assert_found(model.detect(LAYOUTS[layout](pixels)), sorted((d.name, d.score, d.box) for d in clean), 1e-3, 1e-4)

    large = LAYOUTS[layout](np.zeros((400, 500, 3), dtype))
    tracemalloc.start()
    try:
        model.detect(large)
        assert tracemalloc.get_traced_memory()[1] < 400 * 500
    finally:
        tracemalloc.stop()


def test_arrays_that_need_converting(model):
    unaligned = np.frombuffer(b"\0" + (rgb() / np.float32(255)).tobytes(), np.float32, offset=1).reshape(96, 128, 3)
    for image in [rgb() / 255, (rgb() / 255).astype(np.float16), (rgb() * np.uint16(256)).astype(">u2"), unaligned]:
        assert_found(model.detect(image), CLEAN)


def test_bgr_and_grey_arrays(model, clean):
    assert model.detect(rgb()[..., ::-1].copy(), bgr=True) == clean
    grey = rgb()[..., 1]
    assert model.detect(grey) == model.detect(grey[..., None]) == model.detect(np.dstack([grey] * 3))


def test_torch_tensors(model):
    torch = pytest.importorskip("torch")
    planes = torch.from_numpy(rgb()).permute(2, 0, 1).contiguous()
    assert_found(model.detect(planes.permute(1, 2, 0)), CLEAN)
    assert_found(model.detect((planes / 255).requires_grad_().permute(1, 2, 0)), CLEAN)


@pytest.mark.parametrize(
    ("image", "error", "words"),
    [
        (np.zeros((3, 96, 128), np.uint8), ValueError, r"channels seem to come first.*transpose"),
        (np.zeros((2, 96, 128, 3), np.uint8), ValueError, "pass a list"),
        (np.zeros((96, 128, 7), np.uint8), ValueError, "1 to 4 channels"),
        (np.zeros((0, 128, 3), np.uint8), ValueError, "at least one pixel"),
        (np.pad(np.float32([[255]]), 50), ValueError, "such as 255; expected the range 0 to 1"),
        (np.full((8, 8), np.nan), ValueError, "nan"),
        (np.zeros((8, 8, 3), np.int64), TypeError, "int64"),
        (OnlyDLPack(None, device=(2, 0)), ValueError, "on cuda:0; expected host memory"),
        (None, TypeError, "NoneType"),
        ([[PICTURE]], TypeError, "list"),
    ],
)
def test_wrong_images(model, image, error, words):
    with pytest.raises(error, match=words) as caught:
        model.detect(image)
    assert isinstance(caught.value, ng.ArgumentError)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("threshold", value) for value in ["0.5", None, 25, float("nan"), np.ones(1)]),
        ("nms", -1),
        ("letterbox", "no"),
        ("resize", "bicubic"),
        ("timeout", -1),
        ("bgr", None),
    ],
)
def test_wrong_options(model, name, value):
    with pytest.raises(ng.ArgumentError, match=name):
        model.detect(PICTURE, **{name: value})


def test_options_reach_the_library(model, clean):
    assert len(model.detect(PICTURE, threshold=np.float32(0.999))) == 1
    assert len(model.detect(PICTURE, threshold=0.001, nms=0)) > len(model.detect(PICTURE, threshold=0.001))
    assert model.detect(PICTURE, resize="opencv") != clean


def test_a_list_gives_what_each_gives_alone():
    model = load(max_batch=3)
    images = [PICTURE, *varied_images(6), PICTURE.read_bytes()]
    assert model.detect(images) == model.detect(tuple(images)) == [model.detect(image) for image in images]
    assert model.detect([]) == []
    with pytest.raises(ng.InputError) as caught:
        model.detect([*images, b"junk"])
    assert "index 8" in caught.value.__notes__[0]


def test_a_list_is_converted_a_part_at_a_time(model, clean, monkeypatch):
    monkeypatch.setattr(ng._model, "_CONVERTED_BYTES", 2 * rgb().nbytes)
    images = [PIL.Image.fromarray(rgb())] * 5
    assert model.detect(images) == [clean] * 5
    for wrong in b"junk", None:
        with pytest.raises(ng.Error) as caught:
            model.detect([*images, wrong, PICTURE])
        assert "index 5" in caught.value.__notes__[0]


def test_a_classifier_takes_a_list(tmp_path):
    (tmp_path / "colour.cfg").write_text("[net]\nwidth=8\nheight=8\nchannels=3\n[avgpool]\n[softmax]\n")
    (tmp_path / "colour.names").write_text("red\ngreen\nblue\n")
    model = ng.load(tmp_path / "colour.cfg", device="cpu")
    images = [PIL.Image.new("RGB", (9, 9), colour) for colour in ("blue", "red", "lime")]
    results = model.classify(images, top=1)
    assert results == [model.classify(image, top=1) for image in images]
    assert [best.name for (best,) in results] == ["blue", "red", "green"]
    assert ("blue" in results[0], "red" in results[0]) == (True, False)


def test_the_demo_image_is_in_the_package():
    assert ng.demo_image() == (ROOT / "models/demo/demo.jpg").read_bytes()
    found = ng.load("demo", device="cpu").detect(ng.demo_image())
    assert len(found) > 0
    assert found.draw().width == PIL.Image.open(io.BytesIO(ng.demo_image())).width
