"""Skipped without a CUDA device."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from samples import CLEAN, PICTURE, OnlyDLPack, assert_found, load, require_cuda, run_script, varied_images
from test_combined_nms import CASES, assert_same, recorded

import nightglass as ng


@pytest.fixture(autouse=True, scope="module")
def cuda():
    require_cuda()


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("PyTorch was built without CUDA")
    return torch


def test_detection():
    model = load(device="cuda")
    assert model.info.device == "cuda:0"
    assert_found(model.detect(PICTURE), CLEAN)


def test_auto_passes_over_a_card_that_has_no_code(tmp_path, monkeypatch):
    """The driver is told to ignore machine code, and not to compile PTX."""
    for name in "CUDA_FORCE_PTX_JIT", "CUDA_DISABLE_PTX_JIT", "CUDA_CACHE_DISABLE":
        monkeypatch.setenv(name, "1")
    script = """
        import warnings
        import pytest
        import nightglass as ng
        from samples import CLEAN, PICTURE, assert_found, load

        warnings.simplefilter("ignore")
        with pytest.raises(ng.DeviceError, match="CMAKE_CUDA_ARCHITECTURES"):
            load(device="cuda")
        model = load(device="auto")
        assert not model.info.device.startswith("cuda")
        assert any("cuda:0 is not used" in warning for warning in model.info.warnings), model.info.warnings
        assert_found(model.detect(PICTURE), CLEAN)
    """
    run_script(script, tmp_path)


def test_int8_takes_the_cpus_calibration(tmp_path):
    if "int8" not in ng.devices()[0].precisions:
        pytest.skip("the card has no int8")
    exact = load(device="cpu")
    file = ng.quantize(exact.info.cfg, varied_images(8), tmp_path / "calibration", exact.info.weights)
    model = load(device="cuda", calibration=file)
    assert (model.info.device, model.info.precision) == ("cuda:0", "int8")
    assert_found(model.detect(PICTURE), CLEAN, pixels=2, confidence=0.03)


def test_lists_threads_and_tasks_agree_with_the_cpu(model):
    gpu = load(device="cuda", precision="fp32")
    images = varied_images(8) * 8

    async def gather():
        return await asyncio.gather(*map(gpu.detect_async, images))

    with ThreadPoolExecutor(16) as pool:
        for results in gpu.detect(images), pool.map(gpu.detect, images), asyncio.run(gather()):
            for found, expected in zip(results, model.detect(images), strict=True):
                rows = sorted(((d.name, d.score, d.box) for d in expected), key=lambda row: row[0])
                assert_found(found, rows, pixels=0.05, confidence=1e-3)


def test_spawn_works_and_fork_gives_the_remedy(tmp_path):
    script = """
        import multiprocessing
        import pytest
        import nightglass as ng
        from samples import CLEAN, PICTURE, assert_found, load

        def load_and_detect(image):
            return load(device="cuda").detect(image)

        if __name__ == "__main__":
            model = load(device="cuda")
            with multiprocessing.get_context("fork").Pool(1) as pool:
                for call in model.detect, load_and_detect:
                    with pytest.raises(ng.DeviceError, match="spawn"):
                        pool.apply_async(call, [PICTURE]).get(60)
            with multiprocessing.get_context("spawn").Pool(2) as pool:
                for found in pool.map_async(model.detect, [PICTURE] * 4).get(120):
                    assert_found(found, CLEAN)
            assert_found(model.detect(PICTURE), CLEAN)
    """
    run_script(script, tmp_path)


def test_exit_with_daemon_threads_inside_calls(tmp_path):
    script = """
        import threading
        from samples import load, rgb

        model, pixels, started = load(device="cuda"), rgb(), threading.Semaphore(0)

        def repeat():
            while True:
                model.detect(pixels)
                started.release()

        for _ in range(8):
            threading.Thread(target=repeat, daemon=True).start()
        for _ in range(200):
            assert started.acquire(timeout=60)
    """
    assert run_script(script, tmp_path) == ""


def test_a_device_tensor_is_no_image(model, torch):
    with pytest.raises(ng.ArgumentError, match="cuda:0; expected host memory"):
        model.detect(torch.zeros((8, 8, 3), dtype=torch.uint8, device="cuda"))


def test_nms_of_host_arrays_on_the_gpu():
    for boxes, scores, options, expected in map(recorded, CASES):
        assert_same(ng.combined_non_max_suppression(boxes, scores, **options, device="cuda"), expected)


@pytest.mark.parametrize("device", [None, "cuda", "cpu"])
def test_nms_of_torch_tensors(torch, device):
    for boxes, scores, options, expected in map(recorded, CASES):
        inputs = torch.tensor(boxes, device="cuda"), torch.tensor(scores, device="cuda")
        results = ng.combined_non_max_suppression(*inputs, **options, device=device)
        assert [result.device for result in results] == [inputs[0].device] * 4
        assert_same([result.cpu().numpy() for result in results], expected)


def test_nms_follows_pending_work_on_a_side_stream(torch):
    if "compute capability 5." in ng.devices()[0].description:
        pytest.skip("without memory pools, the call waits")
    boxes, scores, options, expected = recorded("crowd")
    boxes, scores = torch.tensor(boxes, device="cuda"), torch.tensor(scores, device="cuda")
    torch.cuda.synchronize()

    def enqueue(cycles):
        late = torch.zeros_like(scores, dtype=torch.float64)
        torch.cuda._sleep(cycles)
        late.copy_(scores)
        results = ng.combined_non_max_suppression(boxes, late, **options)
        # This takes the memory of the float32 copy that the call made.
        torch.full_like(scores, 9)
        return [result.clone() for result in results]

    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        enqueue(1)  # the first use of each kernel loads it, which may wait for the device
        stream.synchronize()
        results = enqueue(2_000_000_000)
        assert not stream.query(), "the call waited for the stream"
    stream.synchronize()
    assert_same([result.cpu().numpy() for result in results], expected)


def test_nms_of_torch_tensors_copies_nothing_to_or_from_the_host(torch):
    boxes, scores, options, expected = recorded("crowd")
    boxes, scores = torch.tensor(boxes, device="cuda"), torch.tensor(scores, device="cuda")
    ng.combined_non_max_suppression(boxes, scores, **options)
    torch.cuda.synchronize()

    def device_activity(work):
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            result = work()
            torch.cuda.synchronize()
        return result, [event.name for event in profile.events() if event.device_type.name == "CUDA"]

    _, control = device_activity(boxes.cpu)
    assert any("DtoH" in name for name in control), "the profiler does not see copies"
    with torch.cuda.stream(torch.cuda.Stream()):
        results, names = device_activity(lambda: ng.combined_non_max_suppression(boxes, scores, **options))
    assert names, "the profiler does not see our kernels"
    assert [name for name in names if "DtoH" in name or "HtoD" in name] == []
    assert_same([result.cpu().numpy() for result in results], expected)


@pytest.mark.parametrize("form", [lambda array: array, OnlyDLPack], ids=["cupy", "dlpack"])
def test_nms_of_other_device_arrays(form):
    cupy = pytest.importorskip("cupy")
    boxes, scores, options, expected = recorded("crowd")
    with cupy.cuda.Stream(non_blocking=True):
        results = ng.combined_non_max_suppression(form(cupy.asarray(boxes)), form(cupy.asarray(scores)), **options)
        assert_same([result.get() for result in results], expected)
