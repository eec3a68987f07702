"""Video files, and streams from servers of our own."""

import io
import json
import os
import random
import re
import resource
import shutil
import signal
import struct
import subprocess
from contextlib import contextmanager
from functools import partial
from itertools import product
from pathlib import Path

import clips
import optional
import PIL.Image
import pytest
from command import (
    BINARY,
    CLEAN,
    ENVIRONMENT,
    MESSY,
    PICTURE,
    ROOT,
    assert_found,
    detect,
    library_path_with,
    model,
    nightglass,
)
from servers import FileServer, MjpegCamera, RtspCamera, send

pytestmark = clips.needs_ffmpeg
SHARED = Path(os.environ.get("NIGHTGLASS_SHARED", ROOT.parent / "shared")) / "data"
FRAMES = 12


@pytest.fixture(scope="module", autouse=True)
def has_video():
    for feature in nightglass("doctor", "--json").only["features"]:
        if feature["name"] == "video" and not feature["usable"]:
            optional.absent(feature["problem"])


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return clips.still(tmp_path_factory.mktemp("clips") / "clip.mp4", "-g", 1, "-movflags", "faststart")


@pytest.fixture(scope="module")
def cameras():
    """The two kinds, each showing the clean picture."""
    jpeg = io.BytesIO()
    with PIL.Image.open(PICTURE) as picture:
        picture.convert("RGB").save(jpeg, "JPEG", quality=95)
    coded = clips.ffmpeg("-loop", 1, "-i", PICTURE, "-frames:v", 5, *clips.SHARP_H264, "-aud", 1, "-f", "h264", "-")
    return {"mjpeg": partial(MjpegCamera, [jpeg.getvalue()]), "rtsp": partial(RtspCamera, coded)}


def assert_clean(lines):
    for line in lines:
        assert_found(line, CLEAN, pixels=2, confidence=0.02)


@contextmanager
def running(*arguments, log):
    command = [BINARY, "detect", *model(), "--json", *map(str, arguments)]
    with (
        log.open("w") as err,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=err, env=ENVIRONMENT) as process,
    ):
        try:
            yield process
        finally:
            process.kill()


def test_inputs_of_all_kinds_keep_their_order_and_are_drawn(clip, tmp_path):
    (tmp_path / "folder").mkdir()
    nameless = Path(shutil.copy(clip, tmp_path / "folder/12:30 recording"))
    done = detect(PICTURE, clip, "gone.mp4", nameless.parent, "--draw", tmp_path / "out", status=1)
    assert [line["source"] for line in done.lines] == [str(PICTURE), *[str(clip)] * FRAMES, "gone.mp4"] + [
        str(nameless)
    ] * FRAMES
    frames = done.lines[1 : 1 + FRAMES]
    assert_clean(frames)
    assert [(line["frame"], line["time"]) for line in frames] == [(i, i / 10) for i in range(FRAMES)]
    assert "No such file" in done.lines[1 + FRAMES]["error"]
    assert {path.name for path in (tmp_path / "out").iterdir()} == {"clean.png", "clip.mp4", "12:30 recording.mp4"}
    stream, _ = clips.probe(frames[0]["drawn"])
    assert (stream["width"], stream["height"]) == (frames[0]["width"], frames[0]["height"])
    assert (stream["nb_read_frames"], stream["avg_frame_rate"]) == (str(FRAMES), "10/1")


def test_classify_and_plain_text_and_a_limit(clip, tmp_path):
    (tmp_path / "mean.cfg").write_text("[net]\nwidth=8\nheight=8\nchannels=3\n[avgpool]\n[softmax]\n")
    text = nightglass("classify", tmp_path / "mean.cfg", clip, "--frames", 2, "--device", "cpu").out
    assert re.findall(r"frame (\d+) at ([\d.]+) s", text) == [("0", "0.00"), ("1", "0.10")]
    assert "Use classify" in nightglass("detect", tmp_path / "mean.cfg", clip, "--device", "cpu", status=2).err


@pytest.mark.skipif(not (SHARED / "video").is_dir(), reason="the shared data is absent")
def test_a_real_video_gives_darknets_scores():
    expected = json.loads((SHARED / "expected/video-person-enters.json").read_text())
    arguments = SHARED / "models" / expected["model"], SHARED / expected["video"], "--resize", "opencv"
    lines = nightglass("detect", *arguments, "--json", "--threshold", 0.2, "--device", "cpu").lines
    for line, score in zip(lines, expected["best_person_score_per_frame"], strict=True):
        best = max((found["score"] for found in line["detections"] if found["name"] == "person"), default=0)
        # The allowance for another decoder. A recorded 0 means none above 0.25.
        assert best == pytest.approx(score, abs=0.02) if score else best < 0.27


def test_a_file_cut_short_gives_its_frames_and_says_where(clip, tmp_path):
    others = [tmp_path / "clip.mkv", tmp_path / "clip.avi"]
    clips.ffmpeg("-i", clip, "-c", "copy", others[0], "-c:v", "mjpeg", "-q:v", 1, others[1])
    cuts = {}
    for whole in clip, *others:
        start = int(clips.probe(whole)[1][7]["pos"])
        for name, length in ("between", start), ("within", start + 40):
            cuts[cut := tmp_path / f"{name}{whole.suffix}"] = []
            cut.write_bytes(whole.read_bytes()[:length])
    for line in detect(*cuts, "--draw", tmp_path / "out", status=1).lines:
        cuts[Path(line["source"])].append(line)
    for cut, (*frames, last) in cuts.items():
        assert f"is cut short at frame 7 of {FRAMES}" in last["error"], cut
        assert len(frames) == 7
        assert_clean(frames)
    assert clips.probe(tmp_path / "out/within.mp4")[0]["nb_read_frames"] == "7"


def test_whole_files_are_not_called_cut_short(tmp_path):
    """Trimmed without recoding, with a sound track that goes on, and in containers that state no length."""
    whole = clips.still(tmp_path / "whole.mp4", "-bf", 2, "-g", 5, frames=30)
    outputs = [tmp_path / name for name in ("sound.mp4", "sound.mkv", "a.ts", "a.flv", "a.avi", "a.h264")]
    each = [word for path in outputs for word in ("-c:v", "copy", "-c:a", "aac", path)]
    clips.ffmpeg("-i", whole, "-f", "lavfi", "-i", "sine=duration=5", *each)
    clips.ffmpeg("-ss", 1.25, "-i", whole, "-c", "copy", tmp_path / "trimmed.mp4")
    done = detect(*outputs, tmp_path / "trimmed.mp4")
    assert "warning" not in done.err
    assert [line["frame"] for line in done.lines] == [*range(30)] * len(outputs) + [*range(17)]


def test_damage_is_mentioned_and_passed(clip, tmp_path):
    damaged = bytearray(clip.read_bytes())
    start = int(clips.probe(clip)[1][5]["pos"])
    damaged[start : start + 16] = b"\xff" * 16
    (tmp_path / "damaged.mp4").write_bytes(damaged)
    done = detect(tmp_path / "damaged.mp4")
    assert "is damaged near frame 5" in done.err
    assert [line["time"] for line in done.lines] == [i / 10 for i in range(FRAMES) if i != 5]


@pytest.mark.parametrize("packet", [2, 3, 4])
def test_damage_inside_a_frame_is_mentioned(tmp_path, packet):
    """With B-frames, so that on a host with many cores a frame leaves the decoder by another thread than decoded it."""
    path = tmp_path / "damaged.mp4"
    clips.ffmpeg("-f", "lavfi", "-i", "testsrc2=320x240:10", "-frames:v", FRAMES, "-c:v", "libx264", "-coder", 0, path)
    damaged, where = bytearray(path.read_bytes()), clips.probe(path)[1][packet]
    middle = int(where["pos"]) + int(where["size"]) // 2
    damaged[middle : middle + 64] = b"\0\0\3" * 21 + b"\1"  # longer than any code
    path.write_bytes(damaged)
    done = detect(path)
    assert "is damaged near frame" in done.err
    assert len(done.lines) == FRAMES


def test_files_that_are_no_videos_say_what_they_are(clip, tmp_path):
    files = {
        "empty.mp4": (b"", "is empty"),
        "page.mp4": ((MESSY / "images/web-page.jpg").read_bytes(), "web page"),
        "unfinished.mp4": (clip.read_bytes()[:32] + b"\0\0\1\0mdat" + bytes(100), "its index is missing"),
        "sound.mkv": (
            clips.ffmpeg("-f", "lavfi", "-i", "sine=duration=0.1", "-f", "wav", "-"),
            "has no video in it, only sound",
        ),
    }
    for name, (content, _) in files.items():
        (tmp_path / name).write_bytes(content)
    done = detect(*files, status=1, cwd=tmp_path)
    for line, (_, message) in zip(done.lines, files.values(), strict=True):
        assert message in line["error"]
    assert all(line.startswith(("Running", "error: ")) for line in done.err.splitlines()), "FFmpeg must stay quiet"


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("rtspsrc location=rtsp://admin:s3cret@127.0.0.1/live ! decodebin ! appsink", "GStreamer pipeline"),
        ("youtube.com/watch?v=0", "is a web page"),
        ("video=Integrated Camera", "DirectShow"),
        ("frames/*.jpg", "glob pattern"),
        ("frames/%04d.jpg", "numbered frames such as 0001.jpg"),
        ("export.dav", "may be encrypted"),
    ],
)
def test_sources_of_other_kinds_are_named(source, cause, tmp_path):
    (tmp_path / "export.dav").write_bytes(bytes(100))
    done = detect(source, status=1, cwd=tmp_path)
    assert cause in done.only["error"]
    assert "s3cret" not in done.out + done.err


def test_ffmpeg_decides_what_is_a_video(clip, tmp_path):
    def dahua(number, frame):
        """One frame as a Dahua recorder stores it: a header, the codec and the rate, and a trailer."""
        length = 24 + 4 + len(frame) + 8
        head = struct.pack("<4s4BIIIHBB", b"DHAV", 0xFD, 0, 0, 0, number, length, 0, 100 * number, 4, 0)
        return head + bytes([0x81, 0, 8, 10]) + frame + struct.pack("<4sI", b"dhav", length)

    def converted(*options):
        return clips.ffmpeg("-i", clip, *options, "-")

    frame = converted("-c", "copy", "-frames:v", 1, "-f", "h264")
    videos = {
        "animated.gif": converted("-f", "gif"),
        "camera.dav": b"".join(dahua(number, frame) for number in range(FRAMES)),
        "camera.rec": b"".join(dahua(number, frame) for number in range(FRAMES)),
        "channel1": converted("-c", "copy", "-f", "h264"),
        "part.ts": converted("-c", "copy", "-f", "mpegts"),
    }
    others = {
        "app.ts": b"export const G = 1;\n" * 100,
        "notes.nfo": b"FFmpeg shows this as a film.\n" * 100,
        "screen.bin": bytes(4000),
        **{f"noise.{kind}": random.Random(1).randbytes(20000) for kind in ("dat", "mpv", "raw", "vc1")},
        **{f"noise{seed}.h261": random.Random(seed).randbytes(70000) for seed in range(20)},
        "voice.wav": clips.ffmpeg("-f", "lavfi", "-i", "sine=duration=0.1", "-f", "wav", "-"),
    }
    (folder := tmp_path / "folder").mkdir()
    for name, content in (videos | others).items():
        (folder / name).write_bytes(content)
    (tmp_path / "list.txt").write_text("".join(f"folder/{name}\n" for name in videos))
    for inputs in [folder], [tmp_path / "list.txt"], [folder / name for name in videos]:
        lines = detect(*inputs).lines
        assert [(Path(line["source"]).name, line["frame"]) for line in lines] == [*product(videos, range(FRAMES))]


def test_a_pipe_may_hold_a_video_or_a_picture_and_may_fall_silent(clip):
    command = [BINARY, "detect", *model(), "--json", "/dev/stdin"]
    video = clips.ffmpeg("-i", clip, "-c", "copy", "-f", "matroska", "-")
    for content, count in (video, FRAMES), (PICTURE.read_bytes(), 1):
        lines = subprocess.run(command, input=content, capture_output=True, check=True, env=ENVIRONMENT).stdout
        assert len(lines.splitlines()) == count
        assert_clean(map(json.loads, lines.splitlines()))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL}
    with subprocess.Popen([*command, "--frames", "100"], **pipes, env=ENVIRONMENT) as process:
        process.stdin.write(clips.moving("-f", "matroska", "-", frames=101))
        process.stdin.flush()
        assert process.wait(20) == 0


@pytest.mark.parametrize("numbers", [(0, 1, 2), (1, 2, 3), (9999, 10000, 10003)])
def test_numbered_frames_are_a_video(numbers, tmp_path):
    for name in (*(f"a{number:04}.png" for number in numbers), "a7.png", "b0004.png"):
        shutil.copy(PICTURE, tmp_path / name)
    done = detect(tmp_path / "a%04d.png")
    assert [(line["frame"], line["time"]) for line in done.lines] == [(0, 0), (1, 0.04), (2, 0.08)]
    assert_clean(done.lines)
    assert ("2 of its numbers have no file, the first being a10001.png" in done.err) == (numbers[0] == 9999)


def test_frames_that_the_demuxer_skips_are_mentioned(tmp_path):
    """What is left decodes without a complaint."""
    whole = clips.moving("-g", 1, "-f", "mpegts", "-")
    (tmp_path / "whole.ts").write_bytes(whole)
    starts = [int(packet["pos"]) for packet in clips.probe(tmp_path / "whole.ts")[1]]
    (tmp_path / "gap.ts").write_bytes(whole[: starts[10]] + whole[starts[15] :])
    done = detect(tmp_path / "gap.ts")
    assert "is damaged near frame 10" in done.err
    assert [line["time"] for line in done.lines] == [i / 10 for i in (*range(10), *range(15, 30))]

    clips.moving("-g", 100, path := tmp_path / "end.mkv")
    start = int(clips.probe(path)[1][20]["pos"]) - 3
    path.write_bytes(path.read_bytes()[:start] + bytes(8) + path.read_bytes()[start + 8 :])
    assert "is damaged near frame 20" in detect(path).err


def test_longer_sound_is_no_cut_but_a_cut_within_the_sound_is_one(tmp_path):
    paths = [tmp_path / f"a.{kind}" for kind in ("avi", "flv", "mkv", "mp4", "ts")]
    sources = "-f", "lavfi", "-i", "testsrc=64x48:10:d=1", "-f", "lavfi", "-i", "sine=duration=4"
    for path in paths:
        clips.ffmpeg(*sources, *clips.SHARP_H264, path)
    done = detect(*paths)
    assert len(done.lines) == 10 * len(paths)
    assert "warning" not in done.err
    flash = paths[1]
    flash.write_bytes(flash.read_bytes()[: flash.stat().st_size * 2 // 3])
    assert "is cut short at frame 10" in detect(flash, status=1).lines[-1]["error"]


def test_a_full_disk_is_an_error(clip, tmp_path):
    def leave_little_room():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))

    command = [BINARY, "detect", *model(), "--json", clip, "--draw", tmp_path]
    done = subprocess.run(command, capture_output=True, check=False, env=ENVIRONMENT, preexec_fn=leave_little_room)
    assert done.returncode == 1
    assert "cannot be written: File too large" in json.loads(done.stdout.splitlines()[-1])["error"]
    assert not any(tmp_path.iterdir())


def test_a_file_on_a_server_gives_every_frame(clip):
    with FileServer({"clip.mp4": clip.read_bytes()}) as server:
        lines = detect(f"{server.address}/clip.mp4").lines
        assert [(line["frame"], "dropped" in line) for line in lines] == [(i, False) for i in range(FRAMES)]
        server.faults["clip.mp4"] = iter([partial(send, most=clip.stat().st_size * 2 // 3, ranges=False)])
        assert "is cut short at frame" in detect(f"{server.address}/clip.mp4", status=1).lines[-1]["error"]


@pytest.mark.parametrize("kind", ["mjpeg", "rtsp"])
def test_a_stream_that_stalls_and_drops_is_followed_until_ctrl_c(cameras, kind, tmp_path):
    log = tmp_path / "log"
    with cameras[kind]() as camera, running(camera.address, "--stall", 1, "--draw", tmp_path, log=log) as process:
        lines = [json.loads(process.stdout.readline())]
        for state in "silent", "off":
            connections, camera.state = camera.connections, state
            while camera.connections == connections:
                assert process.poll() is None
                camera.closing.wait(0.01)
            # No more than were sent before can be numbered from before.
            sent, camera.state = camera.sent, "on"
            while lines[-1]["frame"] <= sent:
                lines.append(json.loads(process.stdout.readline()))
        process.send_signal(signal.SIGINT)
        lines += map(json.loads, process.stdout)
        assert process.wait() == 0

    assert_clean(lines)
    assert [line["frame"] - line["dropped"] for line in lines] == list(range(len(lines)))
    assert [line["time"] for line in lines] == sorted(line["time"] for line in lines)
    assert re.search(r"is lost: no video came for 1 s.*is back.*is lost.*is back.* dropped", log.read_text(), re.DOTALL)
    assert "hunter2" not in log.read_text() + json.dumps(lines)
    assert clips.probe(tmp_path / "stream.mkv")[0]["nb_read_frames"] == str(len(lines))


def test_streams_and_files_share_the_model_at_once(cameras, clip):
    with cameras["mjpeg"]() as first, cameras["rtsp"]() as second:
        lines = detect(first.address, clip, second.address, "--frames", 5).lines
    assert_clean(lines)
    sources = [f"http://admin:***@{first.host}/live", str(clip), f"rtsp://admin:***@{second.host}/live"]
    assert sorted(line["source"] for line in lines) == sorted(sources * 5)


def test_a_lost_stream_can_be_given_up(cameras, tmp_path):
    with cameras["mjpeg"]() as camera, running(camera.address, "--reconnect", 0.2, log=tmp_path / "log") as process:
        process.stdout.readline()
        camera.state = "off"
        assert "did not come back" in json.loads(process.stdout.readlines()[-1])["error"]
        assert process.wait() == 1


def test_passwords_reach_no_message(cameras, tmp_path):
    with cameras["rtsp"]() as camera, FileServer({}) as server:
        hidden = {
            f"rtsp://admin:wrong@s3cret@{camera.host}/live": f"rtsp://admin:***@{camera.host}/live",
            f"http://s3cret@{server.host}/a": f"http://***@{server.host}/a",
            f"{server.address}/a?user=me&Pwd=s3cret&n=1": f"{server.address}/a?user=me&Pwd=***&n=1",
            f"{server.address}/x?loginuse=me&loginpas=s3cret": f"{server.address}/x?loginuse=me&loginpas=***",
            f"{server.address}/user=me_password=s3cret_n=1": f"{server.address}/user=me_password=***",
            f"{server.address}/a?token=s3cret@s3cret": "http://127.0.0.1:***",
        }
        (tmp_path / "cameras.txt").write_text("\n".join(hidden))
        runs = [detect(tmp_path / "cameras.txt", status=1)]
        assert {line["source"] for line in runs[0].lines} == set(hidden.values())
        assert "401" in runs[0].err
        misplaced = f"rtsp://admin:s3cret@{camera.host}/live"
        runs += [nightglass("detect", misplaced + ending, "demo", status=1) for ending in ("", ".sdp")]
        runs += [nightglass("doctor", misplaced, status=2), detect(f"--threshold={misplaced}", status=2)]
    assert "s3cret" not in "".join(run.out + run.err for run in runs)


def test_without_ffmpeg_only_video_fails(clip, tmp_path, monkeypatch):
    for version in range(50, 70):
        (tmp_path / f"libavutil.so.{version}").write_text("not a library")
    monkeypatch.setitem(ENVIRONMENT, "LD_LIBRARY_PATH", library_path_with(tmp_path))
    failed, found = detect(clip, PICTURE, status=1).lines
    assert "needs FFmpeg, which cannot be loaded" in failed["error"]
    assert_found(found, CLEAN)


def test_the_drawn_video_is_whole_when_the_results_are_no_longer_read(cameras, tmp_path):
    with cameras["mjpeg"]() as camera, running(camera.address, "--draw", tmp_path, log=tmp_path / "log") as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.wait() == 1
    assert int(clips.probe(tmp_path / "stream.mkv")[0]["nb_read_frames"]) > 0
