import re
import shutil

import numpy as np
import pytest
from command import DATA, MESSY, PICTURE, model, nightglass
from PIL import Image


@pytest.fixture
def classifier(tmp_path):
    """A model whose scores are the softmax of the mean red, green and blue."""
    folder = tmp_path / "colours"
    folder.mkdir()
    (folder / "colours.cfg").write_text("[net]\nwidth=8\nheight=8\nchannels=3\n[avgpool]\n[softmax]\n")
    (folder / "colours.weights").write_bytes(np.array([0, 2, 0, 0, 0], "<i4").tobytes())
    (folder / "colours.names").write_text("red\ngreen\nblue\n")
    return [folder, "--device", "cpu"]


@pytest.fixture
def bare_cfg(tmp_path):
    return [shutil.copy(MESSY / "cfg/clean.cfg", tmp_path), "--device", "cpu"]


def softmax(values):
    return np.exp(values) / np.exp(values).sum(axis=-1, keepdims=True)


def test_classify(classifier, tmp_path):
    Image.new("RGB", (20, 10), (0, 255, 51)).save(tmp_path / "green.png")
    line = nightglass("classify", *classifier, tmp_path / "green.png", "--top", 2, "--json").only
    assert [(one["class_id"], one["name"]) for one in line["classes"]] == [(1, "green"), (2, "blue")]
    assert [one["score"] for one in line["classes"]] == pytest.approx(softmax([0, 1, 0.2])[1:], abs=1e-5)
    assert re.search(r"green +55\.0%", nightglass("classify", *classifier, tmp_path / "green.png").out)


def test_detect_refuses_a_classifier(classifier):
    result = nightglass("detect", *classifier, PICTURE, PICTURE, status=2)
    assert (result.out, "classif" in result.err) == ("", True)


def test_run_takes_a_batch(classifier, tmp_path):
    batch = np.random.default_rng(1).random((3, 3, 8, 8), np.float32)
    np.save(tmp_path / "x.npy", batch)
    result = nightglass("run", *classifier, "--input", "x.npy", "--output", "new/out", "--json", cwd=tmp_path)
    assert result.only == {"outputs": [{"path": "new/out/output_0.npy", "shape": [3, 3, 1, 1]}]}
    output = np.load(tmp_path / "new/out/output_0.npy")
    np.testing.assert_allclose(output[:, :, 0, 0], softmax(batch.mean(axis=(2, 3))), atol=1e-5)


def test_run_writes_each_head_as_darknet_does(tmp_path):
    case = DATA / "layers/yolo_two_heads"
    nightglass("run", case, "--device", "cpu", "--input", case / "input.npy", "--output", tmp_path)
    for head in range(2):
        output, expected = np.load(tmp_path / f"output_{head}.npy"), np.load(case / f"expected_{head}.npy")
        np.testing.assert_allclose(output, expected, rtol=0, atol=2e-5 * np.abs(expected).max(), strict=True)


def test_run_keeps_the_cfgs_size_unless_told(classifier, tmp_path):
    np.save(tmp_path / "x.npy", np.zeros((1, 3, 4, 6), np.float32))
    arguments = ["run", *classifier, "--input", tmp_path / "x.npy", "--output", tmp_path]
    assert "x.npy" in nightglass(*arguments, status=1).err
    assert "output_0.npy" in nightglass(*arguments, "--size", "6x4").out


def test_run_never_replaces_its_input(classifier, tmp_path):
    np.save(tmp_path / "output_0.npy", np.zeros((1, 3, 8, 8), np.float32))
    nightglass("run", *classifier, "--input", tmp_path / "output_0.npy", "--output", tmp_path, status=2)
    assert np.load(tmp_path / "output_0.npy").shape == (1, 3, 8, 8)


def test_info_needs_no_weights(bare_cfg):
    info = nightglass("info", *bare_cfg, "--json").only
    assert (info["weights"], info["input"], info["classes"]) == (None, [3, 64, 64], 2)
    assert info["bflops"] == pytest.approx(sum(layer["bflops"] for layer in info["layers"]), rel=1e-5)
    assert 0 < info["weights_bytes"] < info["weights_bytes"] + info["context_bytes"] <= info["max_bytes"]

    larger = nightglass("info", *bare_cfg, "--json", "--size", "128x128").only
    assert larger["bflops"] == pytest.approx(4 * info["bflops"], rel=1e-5)
    assert larger["context_bytes"] > info["context_bytes"]

    text = nightglass("info", *bare_cfg).out
    assert re.findall(r"^ *\d+  (\w+)", text, re.MULTILINE) == [layer["section"] for layer in info["layers"]]
    assert re.search(r"Memory .*iB for one caller", text)


def test_a_memory_limit_that_is_too_small_is_refused():
    assert "1024 bytes" in nightglass("detect", *model(), PICTURE, "--memory-limit", "1K", status=1).err


def test_bench_seeds_missing_weights(bare_cfg):
    result = nightglass("bench", *bare_cfg, "--size", "128x128", "--batch", 3, "--runs", 2, "--profile", "--json")
    bench = result.only
    assert "seeded" in result.err
    assert (bench["device"], bench["precision"], bench["seeded_weights"]) == ("cpu", "fp32", True)
    assert bench["images_per_second"] == pytest.approx(3000 / bench["network_ms"], rel=1e-4)
    assert bench["frame_ms"] > 0
    assert 100 <= bench["candidates"] <= 300
    assert sum(step["bflops"] for step in bench["steps"]) == pytest.approx(3 * bench["bflops"], rel=0.05)


def test_bench_with_callers():
    text = nightglass("bench", *model(), "--callers", 3, "--runs", 2, "--profile").out
    assert re.search(r"ms +share +GFLOP/s", text)
    assert re.search(r"[1-9][\d.]* images a second, as frames from 3 callers", text)
    assert "seeded" not in text


def test_bench_a_classifier(classifier):
    bench = nightglass("bench", *classifier, "--runs", 1, "--json").only
    assert bench["frame_ms"] > 0
    assert "candidates" not in bench


def test_doctor_and_version_agree():
    report = nightglass("doctor", "--json").only
    assert nightglass("--version").out == f"nightglass {report['version']}\n"
    assert any(device["id"] == "cpu" and device["usable"] for device in report["devices"])
    text = nightglass("doctor").out
    assert all(device["id"] in text and device["problem"] in text for device in report["devices"])


def test_help():
    assert all(name in nightglass("--help").out for name in ["detect", "classify", "run", "info", "bench", "doctor"])
    assert "--threshold" in nightglass("detect", "--help").out
