"""Images that a CUDA device decodes, and those that are in its memory already. Skipped without one."""

import asyncio
import io
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import optional
import PIL.Image
import pytest
from samples import CLEAN, IMAGES, OnlyDLPack, assert_found, load, require_cuda, rgb, varied_images

import nightglass as ng


@pytest.fixture(scope="module")
def gpu():
    """Without batches, so that equal inputs give equal bits."""
    require_cuda()
    return load(device="cuda", max_batch=1)


@pytest.fixture
def torch(gpu):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("PyTorch was built without CUDA")
    return torch


@pytest.fixture
def cupy(gpu):
    return pytest.importorskip("cupy")


def rows_of(found):
    return sorted(((d.name, d.score, d.box) for d in found), key=lambda row: row[0])


def outcome(call, *arguments):
    try:
        return list(call(*arguments))
    except ng.Error as error:
        return type(error), str(error)


def test_jpeg_files_give_what_their_decoded_pixels_give(gpu):
    def through_the_host(path):
        return gpu.detect(ng._native.read_image(bytes(path), False), 0.01)

    paths = sorted(IMAGES.glob("*.jpg"))
    assert len(paths) > 8
    for path in paths:
        assert outcome(gpu.detect, path, 0.01) == outcome(through_the_host, path), path


def test_a_list_of_jpegs_is_batched_in_order():
    require_cuda()
    files = [io.BytesIO() for _ in range(40)]
    for number, (image, file) in enumerate(zip(varied_images(40), files, strict=True)):
        PIL.Image.fromarray(image).save(file, "JPEG", quality=95, subsampling=number % 3, progressive=number % 7 == 0)
    gpu = load(device="cuda", precision="fp32")
    results = gpu.detect([file.getvalue() for file in files])
    for found, file in zip(results, files, strict=True):
        assert_found(found, rows_of(gpu.detect(PIL.Image.open(file))), pixels=0.05, confidence=1e-3)


def forms(pixels):
    wide = pixels.astype(np.uint16) * 257
    with_alpha = np.dstack([pixels, pixels[:, :, 0]])
    return [pixels, wide, pixels / np.float32(255), (pixels / 255).astype(np.float16), pixels[:, :, 1], with_alpha]


@pytest.mark.parametrize("options", [{}, {"bgr": True, "letterbox": True}, {"tile": True}, {"resize": "opencv"}])
def test_cupy_arrays_give_what_host_arrays_give(gpu, cupy, options):
    for pixels in forms(np.tile(rgb(), (2, 2, 1))):
        array = cupy.asarray(pixels)
        for part in np.s_[:], np.s_[5:-7:2, 3:], np.s_[::-1, ::-1]:
            assert gpu.detect(array[part], 0.01, **options) == gpu.detect(pixels[part], 0.01, **options)


@pytest.mark.parametrize("channels", [1, 2, 4])
def test_channels_are_converted_on_the_gpu(cupy, tmp_path, channels):
    cfg = tmp_path / "net.cfg"
    layers = "[convolutional]\nfilters=9\nsize=3\nstride=2\nactivation=linear\n[avgpool]\n[softmax]\n"
    cfg.write_text(f"[net]\nwidth=24\nheight=20\nchannels={channels}\n{layers}")
    model = ng.load(cfg, device="cuda", precision="fp32", seed_missing_weights=1)
    for pixels in [form for form in forms(rgb()) if form.ndim == 3]:
        image = np.dstack([pixels, pixels])[:, :, : {1: 3, 2: 4, 4: 2}[channels]]
        for bgr in False, True:
            assert model.classify(cupy.asarray(image), bgr=bgr) == model.classify(image, bgr=bgr)


def test_torch_tensors_alone_in_lists_and_from_threads(gpu, torch):
    images = varied_images(8) * 4
    tensors = [torch.tensor(image.transpose(2, 0, 1).copy(), device="cuda").permute(1, 2, 0) for image in images]
    expected = gpu.detect(images)
    assert gpu.detect([*tensors, images[0]]) == [*expected, expected[0]]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(gpu.detect, tensors)) == expected
    assert_found(gpu.detect((tensors[0] / 255).bfloat16().requires_grad_()), CLEAN)


@pytest.mark.parametrize("form", [lambda tensor: tensor, OnlyDLPack, lambda tensor: [tensor, tensor]])
def test_a_call_follows_pending_work_on_a_side_stream(gpu, torch, form):
    image = torch.tensor(rgb(), device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for cycles in 1, 200_000_000:  # the first use of each kernel loads it, which may wait for the device
            late = torch.zeros_like(image)
            torch.cuda._sleep(cycles)
            late.copy_(image)
            results = gpu.detect(form(late))
            late.zero_()
            assert_found(results[-1] if isinstance(results, list) else results, CLEAN)


def test_an_async_call_follows_the_stream_of_its_caller(gpu, torch):
    image = torch.tensor(rgb(), device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for cycles in 1, 200_000_000:
            late = torch.zeros_like(image)
            torch.cuda._sleep(cycles)
            late.copy_(image)
            assert_found(asyncio.run(gpu.detect_async(late)), CLEAN)
            late.zero_()


@pytest.mark.parametrize("form", [lambda array: array, OnlyDLPack])
def test_a_call_follows_pending_work_on_a_cupy_stream(gpu, cupy, form):
    source = 'extern "C" __global__ void wait(long n) { for (long t = clock64(); clock64() - t < n;); }'
    wait, image = cupy.RawKernel(source, "wait"), cupy.asarray(rgb())
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True):
        for cycles in 1, 200_000_000:
            late = cupy.zeros_like(image)
            wait((1,), (1,), (np.int64(cycles),))
            late[:] = image
            assert_found(gpu.detect(form(late)), CLEAN)
            late.fill(0)


def test_no_pixels_pass_through_the_host(gpu, torch):
    image = torch.tensor(rgb(), device="cuda")
    gpu.detect(image)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        assert_found(gpu.detect(image), CLEAN)
        torch.cuda.synchronize()
    names = [event.name for event in profile.events() if event.device_type.name == "CUDA"]
    assert any("sample_kernel" in name for name in names), "the profiler does not see our kernels"
    assert [name for name in names if "DtoH" in name] == []


def test_results_are_drawn_on_the_image_unless_it_has_changed(gpu, torch, cupy):
    expected = np.asarray(gpu.detect(rgb()).draw())
    for image in torch.tensor(rgb(), device="cuda"), cupy.asarray(rgb()):
        found = gpu.detect(image)
        np.testing.assert_array_equal(found.draw(), expected)
        np.testing.assert_array_equal(found.draw(image), expected)
        assert len(found.crops()) == len(CLEAN)
        image += 1
        with pytest.raises(ng.ArgumentError, match="overwritten"):
            found.draw()


def test_what_is_no_image_is_refused_as_on_the_host(gpu, torch):
    pixels = rgb()
    one_nan = pixels / np.float32(255)
    one_nan[-1, -1, -1] = np.nan
    for array in pixels.transpose(2, 0, 1), pixels[None], pixels[:0], np.full((9, 9, 3), 255, np.float32), one_nan:
        refusal = outcome(gpu.detect, torch.tensor(array, device="cuda"))
        assert refusal[0] is ng.ArgumentError
        assert refusal == outcome(gpu.detect, array)
    with pytest.raises(ng.ArgumentTypeError, match="holds int64"):
        gpu.detect(torch.zeros((8, 8, 3), dtype=torch.int64, device="cuda"))
    assert_found(gpu.detect(torch.tensor(pixels, device="cuda")), CLEAN)


def test_a_video_gives_what_its_frames_give(gpu, tmp_path):
    if not shutil.which("ffmpeg"):
        optional.absent("no ffmpeg")
    for size in "160:120", "1280:720":
        clip, source = tmp_path / "clip.mp4", ["-loop", "1", "-i", IMAGES / "clean.png"]
        coding = [
            "-vf",
            f"scale={size},scroll=h=0.01",
            "-frames:v",
            "60",
            "-pix_fmt",
            "yuv420p",
            "-preset",
            "ultrafast",
        ]
        subprocess.run(["ffmpeg", "-v", "error", "-y", *source, *coding, clip], check=True)
        for (frame, found), (expected, _) in zip(gpu.stream(clip), load().stream(clip), strict=True):
            np.testing.assert_array_equal(frame, expected)
            assert len(found) > 0
            assert_found(found, rows_of(gpu.detect(frame)), pixels=0.5)
