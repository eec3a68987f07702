import json
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from samples import DATA, OnlyDLPack, run_script

import nightglass as ng

CASES = sorted(
    file.parent.name for file in DATA.glob("nms/*/params.json") if json.loads(file.read_text())["check"] == "exact"
)


def recorded(name):
    """Boxes, scores, options, and TensorFlow's four results."""
    folder = DATA / "nms" / name
    options = json.loads((folder / "params.json").read_text())
    options = {key: value for key, value in options.items() if key not in ("check", "marks", "note")}
    if options["score_threshold"] is None:
        del options["score_threshold"]
    expected = [np.load(folder / f"out_{part}.npy") for part in ("boxes", "scores", "classes", "valid")]
    return np.load(folder / "boxes.npy"), np.load(folder / "scores.npy"), options, expected


def assert_same(results, expected):
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_array_equal(result, wanted, strict=True)


def check_case(name):
    boxes, scores, options, expected = recorded(name)
    assert_same(ng.combined_non_max_suppression(boxes, scores, **options), expected)


@pytest.mark.parametrize("name", CASES)
def test_tensorflows_results(name):
    check_case(name)


def test_from_many_threads():
    assert len(CASES) == 30
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(check_case, CASES * 5))


@pytest.mark.parametrize("form", [np.asfortranarray, np.float64, np.ndarray.tolist, OnlyDLPack])
def test_other_layouts_and_types(form):
    boxes, scores, options, expected = recorded("crowd")
    assert_same(ng.combined_non_max_suppression(form(boxes), form(scores), **options, device="cpu"), expected)


def test_results_are_of_the_inputs_library():
    class Standard(OnlyDLPack):
        def __array_namespace__(self):
            return types.SimpleNamespace(from_dlpack=lambda array: Standard(np.from_dlpack(array)))

    boxes, scores, options, expected = recorded("crowd")
    results = ng.combined_non_max_suppression(Standard(boxes), Standard(scores), **options)
    assert_same([result.array for result in results], expected)


def test_torch_on_the_host():
    torch = pytest.importorskip("torch")
    boxes, scores, options, expected = recorded("crowd")
    results = ng.combined_non_max_suppression(torch.tensor(boxes), torch.tensor(scores, requires_grad=True), **options)
    assert_same([result.numpy() for result in results], expected)


def test_no_framework_is_imported(tmp_path):
    (tmp_path / "torch.py").write_text("raise SystemExit('torch was imported')")
    script = """
        import sys
        import numpy as np
        import nightglass as ng

        ng.combined_non_max_suppression(np.ones((1, 2, 1, 4)), np.ones((1, 2, 3)), 5, 5)
        ng.load("demo", device="cpu").detect(np.zeros((8, 8), np.uint8))
        print(sorted({"torch", "cupy", "PIL", "asyncio"} & set(sys.modules)))
    """
    assert run_script(script, tmp_path) == "[]\n"


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"boxes": np.zeros((1, 5, 4))}, "boxes"),
        ({"boxes": np.zeros((1, 5, 2, 4))}, "boxes"),
        ({"boxes": None}, "boxes"),
        ({"scores": np.zeros((1, 5))}, "scores"),
        ({"scores": np.zeros((1, 6, 3))}, "scores"),
        ({"scores": np.zeros((1, 5, 3), complex)}, "real numbers"),
        ({"scores": OnlyDLPack(None, device=(2, 1))}, "on cpu and scores on cuda:1"),
        ({"max_output_size_per_class": 0}, "max_output_size_per_class"),
        ({"max_total_size": 2**31}, "max_total_size"),
        ({"max_total_size": np.array([3])}, "max_total_size"),
        ({"iou_threshold": 1.5}, "iou_threshold"),
        ({"iou_threshold": [0.5]}, "iou_threshold"),
        ({"device": "abacus"}, "abacus"),
    ],
)
def test_wrong_arguments(change, words):
    arguments = {"boxes": np.zeros((1, 5, 1, 4)), "scores": np.zeros((1, 5, 3))}
    arguments |= {"max_output_size_per_class": np.int32(2), "max_total_size": np.array(3)}
    assert ng.combined_non_max_suppression(**arguments).nmsed_boxes.shape == (1, 3, 4)
    with pytest.raises(ng.ArgumentError, match=words):
        ng.combined_non_max_suppression(**arguments | change)
