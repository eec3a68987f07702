import io
import itertools
import os
import pickle
import struct
import threading

import clips
import numpy as np
import optional
import PIL.Image
import pytest
import samples
from samples import CLEAN, assert_found, run_script
from servers import MjpegCamera

import nightglass as ng

pytestmark = clips.needs_ffmpeg


@pytest.fixture(scope="module")
def clip(tmp_path_factory, model):
    path = clips.still(tmp_path_factory.mktemp("clips") / "clip.mp4", "-g", 1, "-movflags", "faststart")
    try:
        model.stream(path).close()
    except ng.Error as error:
        if type(error) is not ng.Error:
            raise
        optional.absent(str(error))
    return path


@pytest.fixture(autouse=True)
def has_video(clip):
    pass


def first_frame(model, path, **options):
    return next(model.stream(path, **options))[0]


def distance(a, b):
    assert a.shape == b.shape
    return np.abs(a.astype(int) - b).mean()


def grey_jpeg(level):
    encoded = io.BytesIO()
    PIL.Image.new("RGB", (64, 48), (level,) * 3).save(encoded, "JPEG", quality=100)
    return encoded.getvalue()


def test_frames_are_arrays_that_know_their_place(model, clip):
    stream = model.stream(clip, threshold=0.5)
    height, width, _ = samples.rgb().shape
    assert stream.info == ng.VideoInfo(str(clip), width, height, 10, 12, False)
    pairs = list(stream)
    assert [(frame.index, frame.dropped) for frame, _ in pairs] == [(i, 0) for i in range(12)]
    assert next(stream, None) is None
    frame, found = pairs[3]
    assert_found(found, CLEAN, pixels=2, confidence=0.02)
    assert found == model.detect(frame, threshold=0.5)
    assert np.array_equal(found.draw(), found.draw(frame))
    assert (frame.dtype, frame.flags.c_contiguous, frame.flags.writeable) == (np.uint8, True, True)
    assert frame[:10].time == pickle.loads(pickle.dumps(frame)).time == pytest.approx(0.3)
    assert (type(frame.mean()), type(frame + 1)) == (np.float64, np.ndarray)


def test_streams_on_several_threads_each_get_their_own_frames_in_order(model, tmp_path):
    with ng.VideoWriter(path := tmp_path / "moving.mp4") as writer:
        for shift in range(40):
            writer.write(np.roll(samples.rgb(), 3 * shift, axis=1))
    expected = [model.detect(frame) for frame, _ in model.stream(path)]
    assert len({found.boxes.tobytes() for found in expected}) == 40
    results = []
    threads = [threading.Thread(target=lambda: results.append([f for _, f in model.stream(path)])) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == [expected] * 4


@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize(("x", "y"), [(1, 1), (1, -1), (-1, 1), (-1, -1)])
def test_every_orientation_is_obeyed(model, clip, tmp_path, transpose, x, y):
    """The track's matrix shows the stored point (p, q) at (ap + cq, bp + dq)."""
    a, b, c, d = (0, y, x, 0) if transpose else (x, 0, 0, y)
    content = bytearray(clip.read_bytes())
    struct.pack_into(">5i", content, content.index(b"tkhd") + 44, a << 16, b << 16, 0, c << 16, d << 16)
    (turned := tmp_path / "turned.mp4").write_bytes(content)
    stored = first_frame(model, clip)
    expected = (stored.swapaxes(0, 1) if transpose else stored)[::y, ::x]
    assert np.array_equal(first_frame(model, turned), expected)
    assert model.stream(turned).info.width == expected.shape[1]
    assert np.array_equal(first_frame(model, turned, ignore_rotation=True), stored)


def test_range_matrix_and_depth_are_obeyed(model, tmp_path):
    colours = np.array([[200, 40, 40], [30, 190, 60], [20, 20, 20], [235, 235, 235]], np.uint8)
    bars = np.tile(colours.repeat(13, axis=0), (20, 1, 1))[:, :50]  # no multiple of any vector
    PIL.Image.fromarray(bars).save(tmp_path / "bars.png")
    kinds = itertools.product(["smpte170m", "bt709", "bt2020nc"], ["tv", "pc"], ["yuv420p", "yuv420p10le", "yuv444p"])
    outputs = {}
    for matrix, extent, layout in kinds:
        scale = f"scale=out_color_matrix={matrix.removesuffix('nc')}:out_range={extent},format={layout}"
        tags = "-colorspace", matrix, "-color_range", extent
        outputs[tmp_path / f"{matrix}-{extent}-{layout}.mkv"] = "-vf", scale, *tags, "-c:v", "ffv1"
    clips.ffmpeg("-i", tmp_path / "bars.png", *(word for path, words in outputs.items() for word in (*words, path)))
    for path in outputs:
        # Two roundings and FFmpeg's 8-bit arithmetic cost up to 4 levels. A wrong range or matrix costs 10 or more.
        assert np.abs(first_frame(model, path)[:, [6, 19, 32, 49]].astype(int) - colours).max() <= 4, path.name


@pytest.mark.parametrize("extension", ["mp4", "mov", "mkv", "webm", "avi"])
def test_uneven_times_and_colours_survive_writing(model, tmp_path, extension):
    times = [0, 0.1, 0.2, 0.7, 0.8, 2.0]
    picture = samples.rgb()
    with ng.VideoWriter(path := tmp_path / f"out.{extension}", frame_rate=10) as writer:
        for time in times:
            writer.write(picture[..., ::-1], 100 + time, bgr=True)
    frames = [frame for frame, _ in model.stream(path)]
    assert [frame.time for frame in frames] == pytest.approx(times, abs=0.001)
    assert distance(frames[-1], picture) < distance(frames[-1], picture[..., ::-1])
    assert_found(model.detect(frames[-1]), CLEAN, pixels=2, confidence=0.02)


def test_the_writer_fits_other_sizes_and_checks_its_arguments(model, tmp_path):
    with ng.VideoWriter(tmp_path / "odd.mp4") as writer:
        for shape in (33, 47, 3), (100, 80), (1, 1, 4):
            writer.write(np.full(shape, 128, np.uint8))
        with pytest.raises(ng.ArgumentError, match="time is nan"):
            writer.write(samples.PICTURE, float("nan"))
    frames = [frame for frame, _ in model.stream(tmp_path / "odd.mp4")]
    assert [frame.time for frame in frames] == pytest.approx([0, 0.04, 0.08])
    assert all(distance(frame, np.full((32, 46, 3), 128)) <= 2 for frame in frames)
    with pytest.raises(ng.ArgumentError, match="is closed"):
        writer.write(samples.PICTURE)
    with pytest.raises(ng.ArgumentError, match=r"expected \.mp4"):
        ng.VideoWriter(tmp_path / "a.gif").write(samples.PICTURE)
    with pytest.raises(ng.OutputError, match="No such file"):
        ng.VideoWriter(tmp_path / "gone/a.mp4").write(samples.PICTURE)


def test_the_writer_refuses_a_file_while_it_is_read(model, clip, tmp_path):
    (path := tmp_path / "clip.mp4").write_bytes(clip.read_bytes())
    (link := tmp_path / "link.mkv").hardlink_to(path)
    with model.stream(path):
        for name in path, link:
            with pytest.raises(ng.ArgumentError, match="is an input"):
                ng.VideoWriter(name).write(samples.PICTURE)
    assert path.read_bytes() == clip.read_bytes()
    frames = [frame for frame, _ in model.stream(path)]
    with ng.VideoWriter(path) as writer:
        writer.write(frames[0])
        assert path.read_bytes() == clip.read_bytes()
    assert len(list(model.stream(path))) == 1


def test_a_killed_writer_keeps_old_files_and_leaves_only_a_playable_recording(model, clip, tmp_path):
    script = """
        import os
        import numpy as np, nightglass as ng

        writers = [ng.VideoWriter(name, 1) for name in ("old.mp4", "old.mkv", "new.mp4", "new.mkv")]
        for level in range(100):
            for writer in writers:
                writer.write(np.full((48, 64), level, np.uint8))
        os._exit(0)
    """
    for name in "old.mp4", "old.mkv":
        (tmp_path / name).write_bytes(clip.read_bytes())
    run_script(script, tmp_path)
    assert {path.name for path in tmp_path.glob("*.m*")} == {"old.mp4", "old.mkv", "new.mkv"}
    assert all(path.read_bytes() == clip.read_bytes() for path in tmp_path.glob("old.*"))
    assert len(list(model.stream(tmp_path / "new.mkv"))) > 50


def test_recordings_joined_end_to_end_may_change_size(model, clip, tmp_path):
    parts = [
        clips.ffmpeg("-i", clip, "-s", size, *clips.SHARP_H264, "-f", "mpegts", "-") for size in ("64x48", "96x32")
    ]
    (tmp_path / "joined.ts").write_bytes(b"".join(parts))
    frames = [frame for frame, _ in model.stream(tmp_path / "joined.ts")]
    assert [frame.shape[:2] for frame in frames] == [(48, 64)] * 12 + [(32, 96)] * 12
    assert [frame.time for frame in frames] == pytest.approx([i / 10 for i in range(24)])


def test_a_file_cut_short_raises_after_its_frames(model, clip, tmp_path):
    (tmp_path / "cut.mp4").write_bytes(clip.read_bytes()[:-20])
    stream = model.stream(tmp_path / "cut.mp4")
    assert len(list(itertools.islice(stream, 11))) == 11
    with pytest.raises(ng.InputError, match="cut short at frame 11 of 12"):
        next(stream)
    assert list(stream) == []


def test_wrong_arguments_are_refused_at_once(model, clip):
    for options in {"threshold": 2}, {"stall": 0}, {"reconnect": -1}, {"live": "yes"}:
        with pytest.raises(ng.ArgumentError, match=next(iter(options))):
            model.stream(clip, **options)
    with pytest.raises(ng.ArgumentTypeError):
        model.stream(1.5)
    with pytest.raises(ng.InputError, match="/dev/video999 cannot be opened"):
        model.stream(999)
    with pytest.raises(ng.InputError, match="Open it as a video"):
        model.detect(clip)


def test_a_slow_reader_gets_the_newest_frame_and_the_count_of_the_rest(model):
    with MjpegCamera([grey_jpeg(level) for level in range(256)], rate=200) as camera:
        camera.limit = 200
        with model.stream(camera.address, stall=60) as stream:
            assert stream.info.live
            assert "hunter2" not in repr(stream) + repr(stream.info)
            frames = [next(stream)[0]]
            while camera.sent < camera.limit:
                camera.closing.wait(0.01)
            while frames[-1][0, 0, 0] < 198:  # the last may still be in a buffer
                frames.append(next(stream)[0])
    assert len(frames) < 20
    assert frames[-1].index - frames[0].index == pytest.approx(
        int(frames[-1][0, 0, 0]) - int(frames[0][0, 0, 0]), abs=1
    )
    assert [frame.index - frame.dropped for frame in frames] == list(range(len(frames)))


def test_a_loss_is_a_warning_and_another_thread_can_end_the_wait(model):
    with MjpegCamera([grey_jpeg(0)]) as camera:
        stream = model.stream(camera.address)
        camera.state = "off"

        def close_after_a_retry():
            while camera.connections < 3:
                camera.closing.wait(0.01)
            stream.close()

        threading.Thread(target=close_after_a_retry, daemon=True).start()
        with pytest.warns(ng.VideoWarning, match=r"admin:\*\*\*@.* is lost"):
            list(stream)


def test_streams_left_open_survive_a_fork_and_the_exit(clip, tmp_path):
    script = """
        import os, signal, sys, threading
        import nightglass as ng, samples

        model = samples.load()
        recorded, live = model.stream(sys.argv[1]), model.stream(sys.argv[2], stall=60)
        if os.fork() == 0:
            try:
                next(recorded)
            except ng.ArgumentError as error:
                del recorded, live
                print(error, len(list(model.stream(sys.argv[1]))), flush=True)
            os._exit(0)
        os.wait()
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            list(live)
        except KeyboardInterrupt:
            print(next(recorded)[0].index)
        threading.Thread(target=list, args=(live,), daemon=True).start()
    """
    with MjpegCamera([grey_jpeg(0)]) as camera:
        camera.limit = 20
        said = run_script(script, tmp_path, clip, camera.address)
    assert said == "this video was opened before a fork. Open it again in the child 12\n0\n"


def test_abandoned_streams_leave_no_threads_or_files(model, clip):
    def held():
        return len(os.listdir("/proc/self/task")), len(os.listdir("/proc/self/fd"))  # noqa: PTH208

    first_frame(model, clip)
    threads, files = held()
    for _ in range(20):
        first_frame(model, clip)
    assert held()[0] < threads + 10  # the model may hire helpers, and one that was joined may linger
    assert held()[1] <= files


@pytest.mark.parametrize(("error", "frames"), [(RuntimeError, 3), (KeyboardInterrupt, 1)])
def test_a_crash_keeps_the_earlier_video_and_ctrl_c_ends_the_new_one(model, tmp_path, error, frames):
    def record(count, error=None):
        with ng.VideoWriter(tmp_path / "out.mp4") as writer:
            for _ in range(count):
                writer.write(np.zeros((64, 64, 3), np.uint8))
            if error:
                raise error

    record(3)
    with pytest.raises(error):
        record(1, error)
    assert len(list(model.stream(tmp_path / "out.mp4"))) == frames
