"""Clients that share one network between threads, with no lock of their own."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from darknet_clients import JUNE_2020 as dn
from darknet_clients import PIXEL_BOX
from darknet_command import edit

CALLS = int(os.environ.get("NIGHTGLASS_STRESS_CALLS", "800"))


@pytest.fixture
def scene():
    """A network, four pictures, and what each gives alone."""
    net = dn.load()
    images = [dn.load_image_color(f"set/{i}.png".encode(), 0, 0) for i in range(4)]
    alone = [dn.detect(net, image) for image in images]
    assert len({str(found) for found in alone}) == 4
    yield net, images, alone
    dn.free_network_ptr(net)


def on_another_thread(call, *arguments):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(call, *arguments).result()


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def test_eight_threads_get_what_each_gets_alone(scene):
    net, images, alone = scene
    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(lambda call: dn.detect(net, images[call % 4]) == alone[call % 4], range(CALLS)))


def test_a_thread_keeps_its_own_prediction_and_its_output(scene):
    net, images, alone = scene
    output = dn.network_predict_image(net, images[0])
    values = output[:1344]
    for image in images[1:]:
        on_another_thread(dn.network_predict_image, net, image)
    assert dn.boxes(net, dn.do_nms_sort) == dn.boxes(net, dn.do_nms_sort) == alone[0]
    assert output[:1344] == values


def test_a_thread_that_only_fetches_gets_the_latest_though_its_maker_has_ended(scene):
    net, images, alone = scene
    for image, found in zip(images, alone, strict=True):
        on_another_thread(dn.network_predict_image, net, image)
        assert on_another_thread(dn.boxes, net, dn.do_nms_sort) == found


def test_threads_that_end_leave_nothing_behind():
    edit("cfg/clean.cfg", "width=64\nheight=64", "width=512\nheight=512")
    net, image = dn.load(), dn.load_image_color(b"set/0.png", 0, 0)
    output_bytes, threads = 21 * 64 * 64 * 4, 60
    for _ in range(10):
        on_another_thread(dn.network_predict_image, net, image)
    before = resident_bytes()
    for _ in range(threads):
        on_another_thread(dn.network_predict_image, net, image)
    assert resident_bytes() - before < threads * output_bytes / 4


def test_a_network_may_be_freed_under_its_callers(scene):
    net, images, alone = scene
    under_way = threading.Barrier(5)

    def until_freed(i):
        assert dn.detect(net, images[i]) == alone[i]
        under_way.wait(60)
        while found := dn.detect(net, images[i]):
            assert found == alone[i]

    with ThreadPoolExecutor(4) as pool:
        ended = pool.map(until_freed, range(4))
        under_way.wait(60)
        dn.free_network_ptr(net)
        assert len(list(ended)) == 4


def test_the_detector_may_be_replaced_under_its_callers():
    def call(number):
        if number % 10 == 0:
            return dn.library.init(b"cfg/clean.cfg", b"weights/clean.weights", 0, 1) == 1
        return dn.library.detect_image(b"images/clean.png", (PIXEL_BOX * 1000)()) == 2

    assert call(0)
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(call, range(100)))
    dn.library.dispose()
