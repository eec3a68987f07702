"""`quantize`, and how close int8 stays to fp32 and to its export."""

import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import optional
import pytest
from samples import CLEAN, DATA, PICTURE, ROOT, assert_found, rgb, varied_images

import nightglass as ng

SHARED = Path(os.environ.get("NIGHTGLASS_SHARED", ROOT.parent / "shared"))
LAYER_CASES = sorted(case.parent for case in (DATA / "layers").glob("*/case.json"))

pytestmark = pytest.mark.filterwarnings("ignore::nightglass.ModelWarning")
needs_shared = pytest.mark.skipif(not SHARED.exists(), reason="the shared folder is absent")


@pytest.fixture
def shapes(tmp_path):
    return shutil.copytree(DATA / "shapes", tmp_path / "shapes")


def relative_error(found, expected):
    found, expected = (np.concatenate([one.ravel() for one in outputs]) for outputs in (found, expected))
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def run_export(path, images):
    onnx.checker.check_model(path, full_check=True)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, settings, providers=["CPUExecutionProvider"]).run(
        None, {"images": images}
    )


def test_a_calibration_loads_from_beside_the_weights_and_survives_pickling(shapes):
    passes = []
    file = ng.quantize(shapes, varied_images(5), progress=lambda *step: passes.append(step))
    assert (file.path, file.images, file.score_before) == (shapes / "shapes.calibration", 5, None)
    assert ("Finding the ranges", 5, 5) in passes

    model = ng.load(shapes, precision="int8")
    assert (model.info.precision, model.info.calibration, model.info.int8_share) == ("int8", file.path, file.int8_share)
    assert_found(model.detect(PICTURE), CLEAN, pixels=2, confidence=0.03)
    stored = pickle.dumps(model)
    assert pickle.loads(stored).info == model.info
    ng.quantize(shapes, PICTURE, tolerance=0)
    with pytest.raises(ng.InputError, match=r"shapes\.calibration"):
        pickle.loads(stored)


def test_every_form_of_a_picture_gives_the_same_file(shapes, tmp_path):
    (folder := tmp_path / "pictures").mkdir()
    shutil.copy(PICTURE, folder)
    forms = [PICTURE, str(folder), [PICTURE.read_bytes()], rgb(), rgb()[None], iter([rgb()])]
    files = {ng.quantize(shapes, images).path.read_bytes() for images in forms}
    assert files == {ng.quantize(shapes, rgb()[..., ::-1], bgr=True).path.read_bytes()}


def test_of_many_pictures_a_bounded_number_is_used(shapes):
    assert ng.quantize(shapes, [PICTURE] * 1000).images == 100


def test_a_video_gives_frames(shapes, tmp_path):
    try:
        with ng.VideoWriter(tmp_path / "clip.avi") as writer:
            for shift in range(6):
                writer.write(np.roll(rgb(), shift, axis=1))
    except ng.Error as error:
        optional.absent(str(error))
    assert ng.quantize(shapes, tmp_path / "clip.avi").images == 6


def test_an_exception_from_progress_leaves_no_file(shapes):
    def interrupt(name, done, total):
        if name == "Finding the ranges":
            raise KeyboardInterrupt

    before = sorted(shapes.iterdir())
    with pytest.raises(KeyboardInterrupt):
        ng.quantize(shapes, PICTURE, progress=interrupt)
    assert sorted(shapes.iterdir()) == before


@pytest.mark.parametrize(
    ("images", "options"), [([], {}), (PICTURE, {"tolerance": 2}), ([np.float32(rgb())], {}), ("0", {})]
)
def test_wrong_arguments_are_refused(shapes, images, options):
    with pytest.raises(ng.ArgumentError):
        ng.quantize(shapes, images, **options)


def test_seeded_weights_alone_do_not_excuse_real_ones_from_a_calibration(shapes):
    with pytest.raises(ng.InputError, match="needs a calibration"):
        ng.load(shapes, precision="int8", seed_missing_weights=1)
    assert ng.load(shapes, precision="int8", make_up_calibration=True).info.made_up_calibration


@pytest.mark.parametrize("case", LAYER_CASES, ids=lambda case: case.name)
def test_every_layer_keeps_its_values_through_calibration_and_export(case, tmp_path):
    cfg = case / "model.cfg"
    exact = ng.load(cfg, device="cpu")
    images = np.float32(np.random.default_rng(1).integers(0, 256, (4, *exact.info.input)) / 255)
    pictures, path = list(images.transpose(0, 2, 3, 1)), tmp_path / "net.calibration"

    def load(tolerance, device):
        ng.quantize(cfg, pictures, path, tolerance=tolerance)
        return ng.load(cfg, device=device, calibration=path)

    # With no error allowed, only equalisation is left, which must change nothing.
    assert relative_error(load(0, "cpu").forward(images), exact.forward(images)) < 1e-4
    rounded = load(1, "reference").forward(images)
    assert relative_error(rounded, exact.forward(images)) < 0.08
    exported = ng.export_onnx(cfg, tmp_path / "net.onnx", calibration=path)
    assert relative_error(run_export(exported.path, images), rounded) < 0.003


@needs_shared
def test_a_depthwise_detector_keeps_its_accuracy(tmp_path):
    coco = SHARED / "data/coco-sample"
    photos = sorted((SHARED / "data/photos").glob("*.jpg"))
    photos.remove(SHARED / "data/photos/faces.jpg")  # it is among those scored
    file = ng.quantize(SHARED / "data/models/yolo-fastest-1.1", photos, tmp_path / "a", data=coco / "coco.data")
    assert file.score_after > file.score_before - 0.01
    assert file.int8_share > 0.5
