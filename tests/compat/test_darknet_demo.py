"""detector demo with its files, and the ports."""

import io
import json
import os
import re
import socket
from pathlib import Path

import optional
import pytest
from darknet_command import MODEL, append, darknet, edit, read_until, start
from PIL import Image
from servers import FileServer, self_signed

FRAMES = 4


def clip():
    """One picture many times, as a bare MJPEG stream."""
    jpeg = io.BytesIO()
    Image.open("images/clean.png").convert("RGB").save(jpeg, "JPEG", quality=95)
    return jpeg.getvalue() * FRAMES


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def connect(port):
    """Returns the header and the rest. Like Darknet's, the ports answer without being asked."""
    with socket.create_connection(("127.0.0.1", port), timeout=60) as connection:
        stream = connection.makefile("rb")
    return read_until(stream, b"\r\n\r\n").decode(), stream


def next_picture(stream):
    part = read_until(stream, b"\r\n\r\n").decode()
    length = re.fullmatch(r"--mjpegstream\r\nContent-Type: image/jpeg\r\nContent-Length: (\d+)\r\n\r\n", part)
    return Image.open(io.BytesIO(stream.read(int(length[1]))))


def assert_frames(frames):
    assert [frame["frame_id"] for frame in frames] == list(range(1, FRAMES + 1))
    for frame in frames:
        disc, square = frame["objects"]
        assert (disc["name"], square["name"]) == ("blue disc", "red square")
        assert list(disc["relative_coordinates"].values()) == pytest.approx([0.778, 0.574, 0.267, 0.357], abs=0.02)


def test_a_file_gives_text_json_frames_and_a_video():
    Path("clip.mjpeg").write_bytes(clip())
    outputs = ["-json_file_output", "found.json", "-prefix", "frame", "-out_filename", "drawn.avi"]
    out = darknet("detector", "demo", *MODEL, "clip.mjpeg", "-ext_output", *outputs).out
    box = r": \d+% \t\(left_x: +\d+   top_y: +\d+   width: +\d+   height: +\d+\)\n"
    frame = rf"\x1b\[H\x1b\[JObjects:\n\nblue disc{box}red square{box}\nFPS:\d+\.\d \t AVG_FPS:\d+\.\d\n"
    assert re.fullmatch(rf"Demo\nvideo file: clip.mjpeg\n({frame}){{{FRAMES}}}Stream closed.\n.*", out, re.DOTALL)
    assert_frames(json.loads(Path("found.json").read_text()))
    assert Image.open(f"frame_{FRAMES:08}.jpg").size == (128, 96)
    again = darknet("detector", "demo", *MODEL, "drawn.avi", "-dontdraw_bbox").out
    assert again.count("Objects:\n\n\nFPS") == FRAMES


def test_the_ports_serve_every_frame_though_other_clients_stall_or_leave():
    os.mkfifo("camera.mjpeg")
    json_port, mjpeg_port = free_port(), free_port()
    with start("detector", "demo", *MODEL, "camera.mjpeg", "-json_port", json_port, "-mjpeg_port", mjpeg_port) as demo:
        try:
            read_until(demo.stderr, f"port {mjpeg_port} of 127.0.0.1".encode())
            connect(json_port)[1].close()
            (json_header, boxes), (mjpeg_header, pictures), (_, stalled) = map(connect, [json_port, *[mjpeg_port] * 2])
            Path("camera.mjpeg").write_bytes(clip())
            assert "Content-Type: application/json\r\n" in json_header
            assert "Content-Type: multipart/x-mixed-replace; boundary=mjpegstream\r\n" in mjpeg_header
            assert next_picture(pictures).size == (128, 96)
            assert_frames(json.load(boxes))
            assert demo.wait(60) == 0
            for stream in (boxes, pictures, stalled):
                stream.close()
        finally:
            demo.kill()


def test_what_goes_wrong_replaces_no_file():
    Path("clip.avi").write_bytes(clip())
    Path("found.json").write_text("earlier")
    demo = ["detector", "demo", *MODEL, "-json_file_output", "found.json"]
    assert "absent.mp4" in darknet(*demo, "absent.mp4", status=1).err
    assert "is an input" in darknet(*demo, "clip.avi", "-out_filename", "./clip.avi", status=1).err
    assert "is an input" in darknet(*demo[:-1], MODEL[2], "clip.avi", status=1).err
    assert "two outputs" in darknet(*demo[:-1], "a.avi", "clip.avi", "-out_filename", "./a.avi", status=1).err
    assert "cannot be written" in darknet(*demo, "clip.avi", "-prefix", "absent/frame", status=1).err
    assert "expected an address" in darknet(*demo, "clip.avi", "-json_port", 8070, "-listen", "here", status=1).err
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "cannot listen on port" in darknet(*demo, "clip.avi", "-json_port", taken.getsockname()[1], status=1).err
    assert (Path("found.json").read_text(), Path("clip.avi").read_bytes()) == ("earlier", clip())


def test_numbered_frames_are_read_and_never_drawn_over():
    frames = [Path(f"frame_{number:08}.jpg") for number in range(1, FRAMES + 1)]
    for frame in frames:
        Image.open("images/clean.png").convert("RGB").save(frame, quality=95)
    original = frames[0].read_bytes()
    demo = ["detector", "demo", *MODEL, "frame_%08d.jpg"]
    darknet(*demo, "-json_file_output", "found.json")
    assert_frames(json.loads(Path("found.json").read_text()))
    for output in ["-prefix", "frame"], ["-json_file_output", frames[-1]]:
        assert "is an input" in darknet(*demo, *output, status=1).err
    assert {frame.read_bytes() for frame in frames} == {original}


@optional.needs("openssl")
def test_a_servers_own_certificate_is_an_explicit_choice():
    certificate = self_signed(Path("camera.pem"), "IP:127.0.0.1")
    with FileServer({"clip.mjpeg": clip()}).secured(certificate) as server:
        demo = ["detector", "demo", *MODEL, f"{server.address}/clip.mjpeg"]
        refusal = darknet(*demo, status=1).err
        assert (" -tls_ca" in refusal, "--" in refusal, server.requests) == (True, False, [])
        for choice in ["-tls_ca", certificate], ["-no_verify_tls"]:
            assert darknet(*demo, *choice).out.count("red square") == FRAMES


def test_a_password_is_not_repeated():
    address = "rtsp://admin:secret@127.0.0.1:9/live"
    assert "secret" not in darknet("detector", "demo", *MODEL[:2], address, "one", address, status=1).err
    assert "secret" not in darknet("detector", "demo", *MODEL, "-thresh", address, status=1).err


def test_training_serves_its_chart():
    edit(MODEL[1], "max_batches=200", "max_batches=1000000")
    append(MODEL[0], "savelast=1\n")
    port = free_port()
    with start("detector", "train", *MODEL[:2], "-mjpeg_port", port) as training:
        try:
            read_until(training.stderr, b"Saving weights")
            with connect(port)[1] as pictures:
                assert next_picture(pictures).size == Image.open("chart.png").size
        finally:
            training.kill()
