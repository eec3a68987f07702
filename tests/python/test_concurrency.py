"""Threads, asyncio, the interpreter's exit, and memory over time."""

import asyncio
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import PIL.Image
import pytest
from samples import IMAGES, MESSY, PICTURE, load, rgb, run_script, varied_images

import nightglass as ng


def test_threads_get_what_they_would_alone(model):
    images = varied_images(16)
    expected = [model.detect(image) for image in images]
    assert len({found.boxes.tobytes() for found in expected}) == len(images)

    def work(first):
        for i in range(first, first + 100):
            assert model.detect(images[i % 16]) == expected[i % 16]
            with pytest.raises(ng.InputError):
                model.detect(b"junk")

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(work, range(16)))


@pytest.mark.parametrize("call", ["load", "read_image", "detect", "list", "forward"])
def test_the_interpreter_lock_is_released(model, call):
    """With switching turned off, another thread can run only while this one has given up the lock."""
    options = ng._native.LoadOptions("", "", "cpu", "auto", 0, None, None, 0, 0, None, "", False)
    encoded, pixels, batch = np.fromfile(PICTURE, np.uint8), rgb(), np.zeros((1, 3, 64, 64), np.float32)
    run = {
        "load": lambda: ng._native.load("demo", options),
        "read_image": lambda: ng._native.read_image(encoded, False),
        "list": lambda: model.detect([pixels] * 3),
        "detect": lambda: model.detect(pixels),
        "forward": lambda: model.forward(batch),
    }[call]
    go, ran = threading.Event(), []
    other = threading.Thread(target=lambda: ran.append(go.wait()))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        other.start()
        go.set()
        assert any(run() is None or ran for _ in range(100_000))
    finally:
        sys.setswitchinterval(interval)
        other.join()


class Gate:
    """An image that cannot be read until the test allows it."""

    def __init__(self):
        self.opened = threading.Event()
        self.arrivals = threading.Semaphore(0)
        self.reads = []

    def __array__(self, dtype=None, copy=None):
        self.reads.append(threading.current_thread())
        self.arrivals.release()
        assert self.opened.wait(60)
        return rgb()

    async def arrived(self, count):
        for _ in range(count):
            assert await asyncio.to_thread(self.arrivals.acquire, timeout=60)


def test_async_calls_get_what_others_do(model):
    images = [*varied_images(30), PICTURE, [PICTURE, rgb()]]

    async def main():
        calls = map(model.detect_async, [*images, IMAGES / "empty.jpg"])
        return await asyncio.gather(*calls, return_exceptions=True)

    *results, error = asyncio.run(main())
    assert results == [model.detect(image) for image in images]
    assert isinstance(error, ng.InputError)


def test_async_calls_overlap_wait_in_turn_and_can_be_cancelled(clean):
    model = load(threads=1, max_contexts=2, max_batch=3)
    workers = model._native.worker_count()
    assert workers > 1
    gate = Gate()

    async def main():
        running = [asyncio.create_task(model.detect_async(gate)) for _ in range(workers)]
        await gate.arrived(workers)
        waiting = asyncio.create_task(model.detect_async(gate))
        with pytest.raises(ng.TimeoutError) as caught:
            await model.detect_async(gate, timeout=0.01)
        assert isinstance(caught.value, TimeoutError)
        cancelled = [waiting, running.pop()]
        for task in cancelled:
            task.cancel()
        await asyncio.wait(cancelled)
        gate.opened.set()
        return [*await asyncio.gather(*running), await model.detect_async(PICTURE, timeout=60)]

    assert asyncio.run(main()) == [clean] * workers
    assert len(gate.reads) == workers
    assert threading.current_thread() not in gate.reads


def test_ctrl_c_stops_a_long_list(tmp_path):
    script = """
        import signal, time
        import pytest
        from samples import PICTURE, load

        model = load(size=(640, 640))
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 1)
        start = time.monotonic()
        with pytest.raises(KeyboardInterrupt) as caught:
            model.detect([str(PICTURE)] * 50_000)
        assert time.monotonic() - start < 60
        assert len(model.detect([PICTURE] * 3)) == 3
    """
    run_script(script, tmp_path)


def test_an_idle_model_uses_no_processor(tmp_path):
    script = """
        import time, numpy as np, samples

        model = samples.load(threads=4)
        model.detect(np.zeros((64, 64, 3), np.uint8))
        time.sleep(0.3)
        before = time.process_time()
        time.sleep(0.3)
        print(time.process_time() - before)
    """
    assert float(run_script(script, tmp_path)) < 0.01


def test_a_model_is_freed_with_its_last_reference():
    model = load()
    found = model.detect(PICTURE)
    alive = weakref.ref(model)
    del model
    assert alive() is None
    assert found.names == ["blue disc", "red square"]


@pytest.mark.parametrize("attempt", range(3))
def test_exit_with_daemon_threads_inside_calls(attempt, tmp_path):
    script = """
        import asyncio, threading
        import numpy as np
        import nightglass as ng

        model = ng.load("demo", device="cpu", size=(64, 64))
        pixels = np.zeros((300, 300, 3), np.uint8)
        model.detect(pixels).draw().save("a.png")
        boxes, scores = np.random.rand(2, 500, 1, 4), np.random.rand(2, 500, 3)
        calls = [
            lambda: model.detect(pixels).draw(),
            lambda: model.detect(["a.png"] * 3),
            lambda: model.forward(np.zeros((2, 3, 64, 64), np.float32)),
            lambda: ng.load("demo", device="cpu"),
            lambda: asyncio.run(model.detect_async(pixels)),
            lambda: ng.combined_non_max_suppression(boxes, scores, 10, 10),
        ]
        started = threading.Semaphore(0)

        def repeat(call):
            call()
            started.release()
            while True:
                call()

        for call in calls * 2:
            threading.Thread(target=repeat, args=[call], daemon=True).start()
        for call in calls * 2:
            assert started.acquire(timeout=60)
    """
    assert run_script(script, tmp_path) == ""


@pytest.mark.parametrize("attempt", range(5))
def test_exit_with_daemon_threads_inside_finalizers(attempt, tmp_path):
    script = """
        import gc, threading, time
        from samples import PICTURE, load

        model, started = load(threads=1), threading.Semaphore(0)
        gc.set_threshold(5)

        class Garbage:
            def __init__(self):
                self.itself = self

            def __del__(self):
                time.sleep(0.001)

        def repeat():
            while True:
                # Garbage that comes faster than it is finalized would keep the main thread in the collector for ever.
                if gc.get_count()[0] < 50:
                    Garbage()
                model.detect(PICTURE).draw()
                started.release()

        for _ in range(8):
            threading.Thread(target=repeat, daemon=True).start()
        for _ in range(50):
            assert started.acquire(timeout=60)
    """
    assert run_script(script, tmp_path) == ""


MEASURE = """
        import asyncio, pickle, re
        from pathlib import Path
        import numpy as np
        import samples

        def kibibytes(field):
            return int(re.search(field + r":\\s*(\\d+)", Path("/proc/self/status").read_text())[1])
"""
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@on_linux
def test_memory_stays_flat(tmp_path):
    """Each round has a model, an image, results and outputs of over 40 KB each, so any leak would pass the bound."""
    script = """
        def rounds(count):
            for _ in range(count):
                model = samples.load(threads=1, size=(192, 192))
                found = model.detect("a.png", threshold=0, nms=0)
                pickle.dumps(found[:2].draw())
                model.forward(np.zeros((2, 3, 192, 192), np.float32))
            return kibibytes("VmRSS")

        before = rounds(20)
        print(rounds(150) - before)
    """
    PIL.Image.new("RGB", (200, 200)).save(tmp_path / "a.png")
    assert int(run_script(MEASURE + script, tmp_path)) < 2000


@on_linux
def test_memory_stays_flat_over_evaluations(tmp_path):
    """Each pass has over 100 KB of pixels and of outputs."""
    script = """
        def passes(count):
            for _ in range(count):
                assert samples.ng.evaluate("a.data", model).map == 1
            return kibibytes("VmRSS")

        model = samples.load(threads=1)
        before = passes(20)
        print(passes(100) - before)
    """
    (tmp_path / "a.data").write_text(f"valid={MESSY / 'set'}")
    assert int(run_script(MEASURE + script, tmp_path)) < 2000


@on_linux
def test_a_long_list_is_not_decoded_at_once(tmp_path):
    script = """
        model = samples.load(max_batch=2)
        model.detect(["a.ppm"] * 4)
        before = kibibytes("VmHWM")
        assert len(model.detect(["a.ppm"] * 100)) == 100
        print(kibibytes("VmHWM") - before)
    """
    PIL.Image.new("RGB", (600, 600)).save(tmp_path / "a.ppm")
    assert int(run_script(MEASURE + script, tmp_path)) < 20_000
