"""The library for hank-ai's clients: the layouts, symbols and calls of that fork's darknet.h at commit f684e1d7."""

import ctypes as c
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from darknet_clients import CURRENT, FLOAT, HANK_AI, IMAGE, INT, NET, TEXT, pixels
from darknet_command import ROOT
from PIL import Image

dn = HANK_AI
FILES = [b"cfg/clean.cfg", b"names/clean.names", b"weights/clean.weights"]

NEW_CALLS = """
    darknet_show_version_info darknet_version_string darknet_version_short darknet_set_verbose darknet_set_trace
    darknet_set_gpu_index darknet_set_detection_threshold darknet_set_non_maximal_suppression_threshold
    darknet_fix_out_of_bound_values darknet_network_dimensions darknet_load_neural_network darknet_free_neural_network
    darknet_clear_skipped_classes darknet_add_skipped_class darknet_del_skipped_class darknet_set_output_stream
    make_empty_image load_image_v2
"""
OLD_CALLS = """
    load_network load_network_custom free_network_ptr calculate_binary_weights network_predict_ptr
    network_predict_image get_network_boxes free_detections make_image free_image do_nms_sort do_nms_obj diounms_sort
    copy_image_from_bytes cuda_set_device make_network_boxes free_ptrs reset_rnn network_predict_image_letterbox
"""


def call(name, result, *arguments):
    function = dn.library[name]
    function.restype = result
    return function(*arguments)


def load(*files):
    return NET(call("darknet_load_neural_network", NET, *(files or FILES)))


def dimensions(net):
    found = [INT(), INT(), INT()]
    call("darknet_network_dimensions", None, net, *map(c.byref, found))
    return [one.value for one in found]


def picture():
    return call("load_image_v2", IMAGE, b"images/clean.png", 0, 0, 0)


def test_every_symbol_exists_and_the_older_libraries_do_not_pass_for_it():
    assert [name for name in (NEW_CALLS + OLD_CALLS).split() if not hasattr(dn.library, name)] == []
    assert [name for name in NEW_CALLS.split() if hasattr(CURRENT.library, name)] == []


def test_the_structures_have_the_forks_layouts():
    def offsets(structure):
        return [getattr(structure, name).offset for name, _ in structure._fields_] + [c.sizeof(structure)]

    assert offsets(dn.get_network_boxes.restype._type_) == [0, 16, 20, 24, 32, 40, 44, 48, 56, 64, 72, 80, 84, 88, 96]
    assert offsets(IMAGE) == [0, 4, 8, 16, 24]


def test_suppression_moves_every_field_with_its_box():
    array = (dn.get_network_boxes.restype._type_ * 2)()
    for i, one in enumerate(array):
        one.box[:], one.classes, one.objectness = [i, i, 0.5, 0.5], 1, 1
        one.prob, one.uc, one.embeddings = ((FLOAT * 1)(0.25 * (i + 1)) for _ in range(3))
        one.points, one.embedding_size, one.sim, one.track_id = 10 + i, 20 + i, 30 + i, 40 + i
    dn.do_nms_sort(array, 2, 1, 0.45)
    rows = [(o.box[0], o.uc[0], o.embeddings[0], o.points, o.embedding_size, o.sim, o.track_id) for o in array]
    assert rows == [(1, 0.5, 0.5, 11, 21, 31, 41), (0, 0.25, 0.25, 10, 20, 30, 40)]


def test_a_gaussian_heads_uncertainty_is_where_the_fork_has_it():
    case = ROOT / "tests/data/layers/gaussian_yolo"
    found = []
    for client in (CURRENT, HANK_AI):
        net = client.load(case / "model.cfg", case / "model.weights")
        client.network_predict_image(net, picture())
        array, count = client.array(net, threshold=0)
        found.append([(one.box[:], one.uc[:4], one.points) for one in array[:count]])
        client.free_detections(array, count)
    assert found[0] == found[1] != []


def test_the_new_calls_load_and_detect_as_the_old_ones_do():
    call("darknet_set_gpu_index", None, -1)
    net = load()
    assert dimensions(net) == [64, 64, 3]
    call("darknet_network_dimensions", None, net, None, None, None)
    found = dn.detect(net, picture())
    assert len(found) == 2
    assert found == CURRENT.detect(CURRENT.load(), picture()) == dn.detect(load(FILES[0], None, FILES[2]), picture())
    array, count = dn.array(net)
    assert {(one.best, one.prob[one.best] > 0.25) for one in array[:count]} == {(0, True), (1, True)}
    dn.free_detections(array, count)


def test_freeing_clears_the_pointer_and_may_be_repeated(capfd):
    net = load()
    stale = NET(net.value)
    capfd.readouterr()
    for pointer in [c.byref(net), c.byref(net), None]:
        call("darknet_free_neural_network", None, pointer)
    assert (net.value, capfd.readouterr().err) == (None, "")
    assert (dimensions(stale), "has been freed" in capfd.readouterr().err) == ([-1, -1, -1], True)


def test_files_that_cannot_be_loaded_give_null_and_never_random_weights(capfd):
    Path("alone").mkdir()
    alone = shutil.copyfile(FILES[0].decode(), "alone/lone.cfg").encode()
    for files, message in [((alone, None, None), "weights"), ((FILES[0], b"no.names", FILES[2]), "no.names")]:
        assert load(*files).value is None
        assert message in capfd.readouterr().err


def test_skipped_classes_are_left_out_of_one_network(capfd):
    net, other = load(), load()

    def classes(net):
        return sorted(number for one in dn.detect(net, picture()) for number in one.scores)

    call("darknet_add_skipped_class", None, net, 0)
    assert (classes(net), classes(other)) == ([1], [0, 1])
    call("darknet_add_skipped_class", None, net, 1)
    assert classes(net) == []
    call("darknet_del_skipped_class", None, net, 0)
    assert classes(net) == [0]
    call("darknet_clear_skipped_classes", None, net)
    call("darknet_add_skipped_class", None, net, 2)
    assert (classes(net), "the class is 2; expected 0 to 1" in capfd.readouterr().err) == ([0, 1], True)


def test_images():
    empty = call("make_empty_image", IMAGE, 3, 2, 1)
    assert (empty.w, empty.h, empty.c, bool(empty.data)) == (3, 2, 1, False)
    dn.free_image(empty)
    grey = np.random.default_rng(0).integers(0, 64, (8, 12), np.uint8) * 4
    Image.fromarray(grey).save("grey.png")
    assert pixels(call("load_image_v2", IMAGE, b"grey.png", 0, 0, 0)) == pytest.approx(np.stack([grey] * 3) / 255)
    # At half the size, OpenCV's resizing is the mean of four pixels, and Darknet's is not.
    halved = grey.reshape(1, 4, 2, 6, 2).mean((2, 4)) / 255
    assert pixels(call("load_image_v2", IMAGE, b"grey.png", 6, 4, 1)) == pytest.approx(halved, abs=1e-6)


def test_the_version_has_the_forks_form(capfd):
    assert call("darknet_version_short", TEXT) == b"5.1.104"
    text = call("darknet_version_string", TEXT).decode()
    assert re.fullmatch(r"v5\.1-104-nightglass-[\d.]+", text)
    call("darknet_show_version_info", None)
    assert re.search(f"{text}\n.*\nIt runs on cpu", capfd.readouterr().out)


def test_messages_go_to_the_output_stream_until_it_is_cleared(capfd):
    Path("output.log").write_text("earlier\n")
    try:
        call("darknet_set_output_stream", None, b"output.log")
        load()
        assert "Total BFLOPS" not in Path("output.log").read_text()
        call("darknet_set_verbose", None, True)
        load()
    finally:
        call("darknet_set_verbose", None, False)
        call("darknet_set_output_stream", None, None)
    assert re.match("earlier\n.*clean.weights.*Total BFLOPS", Path("output.log").read_text(), re.DOTALL)
    assert capfd.readouterr() == ("", "")
    call("darknet_set_output_stream", None, b"no/folder.log")
    load()
    assert re.search("cannot be written.*\n.*running", capfd.readouterr().err)
