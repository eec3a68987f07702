"""Command lines and files as hank-ai's Darknet and DarkMark write them."""

import re
import shutil
from pathlib import Path

import pytest
from darknet_command import MODEL, darknet, edit, untimed

DATA, CFG, WEIGHTS = MODEL
TEST = ["detector", "test", *MODEL, "set/1.png"]


@pytest.fixture(autouse=True)
def short_run(folder):
    edit(CFG, "batch=16", "batch=2")
    edit(CFG, "max_batches=200", "max_batches=2")


@pytest.mark.parametrize("words", ["help", "--help", "-nocolour help"])
def test_help(words):
    assert "darknet detector test DATA CFG" in darknet(*words.split()).out


@pytest.mark.parametrize("words", ["version", "--version", "-verbose version"])
def test_version(words):
    result = darknet(*words.split())
    assert re.fullmatch(r"Darknet V5 v5\.1-104-nightglass-[\d.]+\n.*\nIt runs on cpu: .+\n", result.out)
    assert result.err == ""


def test_training_with_flags_before_the_verb_writes_its_log():
    Path("output.log").write_text("earlier\n")
    flags = ["-gpus", 0, "-verbose", "-log", "output.log", "-map", "-dont_show"]
    result = darknet("detector", *flags, "train", DATA, CFG)
    assert (result.out, result.err) == ("", "")
    log = Path("output.log").read_text()
    assert re.match(
        r"earlier\n.*Total BFLOPS.*\n 2: .* avg loss.*mean_average_precision.*Saving weights", log, re.DOTALL
    )
    assert not re.search("[\x1b\a]", log)
    assert Path("out/clean_final.weights").exists()


@pytest.mark.parametrize("verb", ["map", "recall"])
def test_the_log_takes_both_streams(verb):
    result = darknet("-log", "output.log", "detector", verb, *MODEL)
    assert (result.out, result.err) == ("", "")
    assert {"map": "mean average precision", "recall": "\tRPs/Img"}[verb] in Path("output.log").read_text()


def test_an_error_is_in_the_log_and_on_the_console():
    result = darknet("detector", "test", DATA, CFG, "no.weights", "-log", "output.log", status=1)
    assert "no.weights: there is no such file" in result.err
    assert result.err in Path("output.log").read_text()
    assert "cannot be written" in darknet(*TEST, "-log", "no/output.log", status=1).err
    assert "two outputs" in darknet(*TEST, "-log", "found.json", "-out", "found.json", status=1).err


@pytest.mark.parametrize("name", [*MODEL, "names/clean.names", "lists/clean.txt", "set/2.png", "set/2.txt"])
def test_the_log_is_never_added_to_a_file_of_the_model_or_the_dataset(name):
    before = Path(name).read_bytes()
    assert name in darknet("detector", "map", *MODEL, "-log", name, status=1).err
    assert Path(name).read_bytes() == before


def test_the_log_is_not_added_to_a_models_file_that_the_command_does_not_read():
    before = Path(DATA).read_bytes()
    assert "is not a log" in darknet("detector", "train", "-log", DATA, "other.data", CFG, status=1).err
    assert Path(DATA).read_bytes() == before


def test_flags_have_the_forks_spellings_and_files_any_order():
    expected = darknet(*TEST, "-thresh", 0.97, "-ext_output", "-dont_show")
    assert untimed(expected.out) != untimed(darknet(*TEST, "-ext_output").out)
    flags = ["--threshold", 0.97, "--Ext-Output", "-noshow", "-trace", "-nocolor"]
    result = darknet("detector", *flags, "test", "set/1.png", WEIGHTS, CFG, DATA)
    assert (untimed(result.out), result.err) == (untimed(expected.out), expected.err)


def test_weights_of_another_name_keep_their_place():
    other = shutil.copyfile(WEIGHTS, "clean.conv.9")
    assert untimed(darknet("detector", "test", DATA, CFG, other, "set/1.png").out) == untimed(darknet(*TEST).out)


def test_nms_sets_the_overlap():
    assert darknet(*TEST, "-thresh", 0.001, "-nms", 1).out.count("%") > darknet(*TEST, "-thresh", 0.001).out.count("%")


def test_calcanchors_has_the_forks_defaults():
    assert (
        "num_of_clusters = 2, width = 416, height = 416"
        in darknet("detector", "calcanchors", DATA, "-numofclusters", 2).out
    )


def test_darkmarks_cfg_and_command_train():
    header = "# DarkMark v1.11 output for Darknet\n# Project .... /nn/[a]\n#\n# WARNING:  generated!\n#\n\n"
    added = "use_cuda_graph=0\nshow_receptive_field=1\ncutmix=0\nmixup=0\nmax_chart_loss=4.000000\n"
    edit(CFG, "[net]\n", f"{header}[net]\n{added}")
    edit(CFG, "[yolo]\n", "[yolo]\ncounters_per_class=12, 9\n")
    flags = ["-verbose", "-map", "-dont_show"]
    result = darknet("detector", "train", *flags, DATA, CFG, "--save-weights", 500, WEIGHTS, "-clear")
    assert not re.search("unknown|ignored|cuda_graph|receptive|cutmix|mixup|chart_loss|counters", result.err)
    assert "saveweights=500 in the .data file" in result.err
    assert Path("out/clean_final.weights").exists()
