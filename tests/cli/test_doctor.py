"""What doctor tells of the build, the devices and the libraries."""

import os
import platform
import re

import pytest
from command import ENVIRONMENT, nightglass


@pytest.fixture(scope="module")
def report():
    return nightglass("doctor", "--json").only


def test_it_names_the_build_and_the_machine(report):
    assert report["build"]["target"] == f"Linux {platform.machine()}"
    assert re.fullmatch(r"\w+ [\d.]+", report["build"]["compiler"])
    has_cuda = "this build has no CUDA" not in report["devices"][0]["problem"]
    assert bool(report["build"]["cuda"]) == bool(report["build"]["cuda_architectures"]) == has_cuda
    assert platform.release() in report["host"]["system"]
    assert 1 <= report["host"]["cores"] <= os.cpu_count()
    cpu = next(device for device in report["devices"] if device["id"] == "cpu")
    assert cpu["description"].endswith(report["host"]["instruction_sets"][0])


def test_the_chosen_device_is_autos_and_the_others_say_why_not(report):
    (chosen,) = (device for device in report["devices"] if device["chosen"])
    assert chosen["id"] == nightglass("info", "demo", "--device", "auto", "--json").only["device"]
    for device in report["devices"]:
        assert device["reason"]
        assert (device["reason"] == device["problem"]) != device["usable"]


def test_each_library_has_its_version_or_a_remedy(report):
    features = {feature["name"]: feature for feature in report["features"]}
    starts = {"jpeg": "libjpeg-turbo", "png": "libpng", "webp": "libwebp", "tiff": "libtiff", "nccl": "NCCL"}
    for name, start in (starts | {"open-mpi": "Open MPI", "mpich": "MPICH"}).items():
        feature = features[name]
        assert re.fullmatch(rf"{start} \d+\.\d+\S*", feature["library"]) or "Install" in feature["problem"], feature
    assert ("h264" in report["video_decoders"]) == features["video"]["usable"]


def test_the_text_has_all_of_it_and_no_secret(report, monkeypatch):
    monkeypatch.setitem(ENVIRONMENT, "NIGHTGLASS_NCCL", "off")
    monkeypatch.setitem(ENVIRONMENT, "NIGHTGLASS_MIRROR", "https://me:secret@mirror.invalid")
    text = nightglass("doctor").out
    parts = [report["build"]["compiler"], report["host"]["system"], "NIGHTGLASS_NCCL=off", *report["video_decoders"]]
    parts += report["host"]["instruction_sets"] + report["host"]["int8_instructions"]
    parts += [device["reason"] for device in report["devices"]]
    parts += [feature["library"] + feature["problem"] for feature in report["features"]]
    assert [part for part in parts if part not in text] == []
    assert "secret" not in text
