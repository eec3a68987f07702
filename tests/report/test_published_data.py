"""The confusion matrix and the best thresholds of trained models on real pictures, against a recount."""

import os
from pathlib import Path

import pytest
from command import ROOT, nightglass
from labelled_scenes import Recount

DATA = Path(os.environ.get("NIGHTGLASS_SHARED", ROOT.parent / "shared")) / "data"


@pytest.mark.skipif(not DATA.is_dir(), reason="needs the shared data")
@pytest.mark.parametrize(
    ("data", "model"), [("bccd/bccd.data", "demo"), ("coco-sample/coco.data", DATA / "models/yolo-fastest-1.1")]
)
def test_the_figures_agree_with_a_recount(data, model):
    arguments = [model, "--device", "cpu"]
    figures = nightglass("eval", DATA / data, *arguments, "--json").only
    Recount((DATA / data).with_name("valid.txt"), arguments).assert_agrees(figures)
