"""Loading and its errors."""

import builtins
import os
import pickle
import re
import shutil

import numpy as np
import pytest
from samples import CLEAN, DATA, MESSY, PICTURE, ROOT, assert_found, load, start_python

import nightglass as ng


def test_clean_files_give_darknets_boxes(clean):
    assert_found(clean, CLEAN)


def test_a_misspelt_key_is_a_warning_at_the_callers_line(clean):
    with pytest.warns(ng.ModelWarning, match=r"typo-key\.cfg.*12.*learning_rate") as caught:
        model = ng.load(MESSY / "cfg/typo-key.cfg", MESSY / "weights/clean.weights", device="cpu")
    assert [warning.filename for warning in caught] == [__file__]
    assert np.array_equal(model.detect(PICTURE).boxes, clean.boxes)


def test_letterbox_follows_the_cfg_unless_overruled(model, clean):
    boxing = load("letter-box.cfg")
    boxed = boxing.detect(PICTURE)
    assert_found(boxed, [("blue disc", 0.79, (86, 36, 27, 37)), ("red square", 0.66, (16, 47, 26, 34))])
    assert model.detect(PICTURE, letterbox=True) == boxed
    assert boxing.detect(PICTURE, letterbox=False) == clean


def test_names_beyond_ascii_stay_intact(clean):
    names = (MESSY / "names/non-ascii.names").read_text(encoding="utf-8").splitlines()
    model = load(names="non-ascii.names")
    found = model.detect(PICTURE)
    assert model.names == names
    assert list(found) == [one._replace(name=names[one.class_id]) for one in clean]
    assert found.draw().width == 128


def test_info_reflects_the_options():
    options = {"size": (96, 64), "threads": 1, "max_contexts": 3, "max_batch": 2, "memory_limit": "64M"}
    info = load(**options).info
    assert (info.input, info.threads, info.max_contexts, info.max_batch) == ((3, 64, 96), 1, 3, 2)
    assert (info.device, info.precision, info.detector, info.cfg) == ("cpu", "fp32", True, MESSY / "cfg/clean.cfg")
    assert info.layers[0].section == "convolutional"
    assert 0 < info.weights_bytes + info.context_bytes <= info.max_bytes <= 64 << 20
    assert ng.inspect(info.cfg, info.weights, info.names_file, "cpu", **options) == info


def test_missing_weights_can_be_generated(tmp_path):
    cfg = shutil.copy(MESSY / "cfg/clean.cfg", tmp_path)
    with pytest.raises(ng.InputError, match="weights"):
        ng.load(cfg, device="cpu")
    assert ng.inspect(cfg, device="cpu").weights is None
    assert ng.load(cfg, device="cpu", seed_missing_weights=0).info.seeded_weights


def test_devices_include_the_cpu():
    (cpu,) = (device for device in ng.devices() if device.id == "cpu")
    assert (cpu.problem, cpu.precisions[0]) == ("", "fp32")
    assert 0 < cpu.free_bytes <= cpu.total_bytes


@pytest.mark.parametrize(
    ("options", "ours", "builtin", "words"),
    [
        ({"model": 3}, ng.ArgumentTypeError, TypeError, "model is 3"),
        ({"model": "a\0b"}, ng.ArgumentError, ValueError, "zero byte"),
        ({"device": 0}, ng.ArgumentTypeError, TypeError, "device is 0"),
        ({"device": "abacus"}, ng.ArgumentError, ValueError, "abacus"),
        ({"device": "cuda:99"}, ng.DeviceError, Exception, "(?i)cuda"),
        ({"threads": 1.5}, ng.ArgumentTypeError, TypeError, "threads is 1.5"),
        ({"threads": 2**40}, ng.ArgumentError, ValueError, "threads"),
        ({"size": 416}, ng.ArgumentTypeError, TypeError, "width, height"),
        ({"size": (0, 64)}, ng.ArgumentError, ValueError, "width"),
        ({"memory_limit": "plenty"}, ng.ArgumentError, ValueError, "plenty"),
        ({"memory_limit": -1}, ng.ArgumentError, ValueError, "memory_limit"),
        ({"memory_limit": 1000}, ng.MemoryError, builtins.MemoryError, "limit"),
    ],
)
def test_errors_are_ours_and_the_usual_ones(options, ours, builtin, words):
    with pytest.raises(ours, match=words) as caught:
        ng.load(**{"model": "demo", "device": "cpu"} | options)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), str(copy)) == (ours, str(caught.value))
    assert isinstance(copy, ng.Error)
    assert isinstance(copy, builtin)


def test_file_names_need_not_be_utf8(model, clean, tmp_path):
    path = tmp_path / os.fsdecode(b"caf\xe9.png")
    with pytest.raises(ng.InputError) as caught:
        model.detect(path)
    assert str(path) in str(caught.value)
    shutil.copy(PICTURE, path)
    assert model.detect(path) == clean


def test_classify(model, tmp_path):
    """The scores of this model are the softmax of the mean red, green and blue."""
    (tmp_path / "colours.cfg").write_text("[net]\nwidth=8\nheight=8\nchannels=3\n[avgpool]\n[softmax]\n")
    (tmp_path / "colours.names").write_text("red\ngreen\nblue\n")
    classifier = ng.load(tmp_path, device="cpu")
    image = np.full((10, 20, 3), (0, 255, 51), np.uint8)
    scores = np.exp([0, 1, 0.2]) / np.exp([0, 1, 0.2]).sum()
    assert classifier.classify(image, top=2) == [
        (1, "green", pytest.approx(scores[1], abs=1e-5)),
        (2, "blue", pytest.approx(scores[2], abs=1e-5)),
    ]
    assert [one.name for one in classifier.classify(image, bgr=True)] == ["green", "red", "blue"]
    with pytest.raises(ng.ArgumentError, match="classify"):
        classifier.detect([])
    with pytest.raises(ng.ArgumentError, match="detect"):
        model.classify(image)


def test_forward_gives_each_head_as_darknet_does():
    case = DATA / "layers/yolo_two_heads"
    model = ng.load(case, device="cpu")
    one = np.load(case / "input.npy")
    outputs = model.forward(np.asfortranarray(np.concatenate([one, one]), np.float64))
    with pytest.raises(ng.ArgumentError, match="shape"):
        model.forward(one[0])
    del model
    assert len(outputs) == 2
    for head, output in enumerate(outputs):
        assert (output.dtype, output.flags.owndata, output.flags.writeable) == (np.float32, False, True)
        np.testing.assert_allclose(output, np.load(case / f"expected_{head}.npy").repeat(2, 0), atol=1e-4)


def test_the_module_is_the_command():
    assert ng.__version__ in start_python("-m", "nightglass", "--version").stdout
    assert start_python("-m", "nightglass", "--no-such-option").returncode == 2


def test_the_stub_names_all_of_the_extension():
    stub = (ROOT / "python/nightglass/_native.pyi").read_text()
    declared = set(re.findall(r"^(?:def|class) (\w+)", stub, re.MULTILINE))
    assert declared == {name for name in vars(ng._native) if not name.startswith("_")}
