"""A stream's frames are new, complete and from the right server."""

import itertools
from functools import partial

import clips
import optional
import pytest
from command import PICTURE, detect
from servers import LOGIN, FileServer, RtspCamera, self_signed, send, send_chunks
from test_videos import has_video  # noqa: F401

pytestmark = clips.needs_ffmpeg
needs_openssl = optional.needs("openssl")
send_and_close = partial(send, ranges=False, length=False)


@pytest.fixture(scope="module")
def segments(tmp_path_factory):
    """Six of ten frames each, which play in a fifth of a second."""
    folder = tmp_path_factory.mktemp("hls")
    clips.moving(
        "-vf",
        "setpts=PTS/5,fps=50",
        "-hls_time",
        0.2,
        "-hls_segment_filename",
        folder / "%d.ts",
        folder / "a.m3u8",
        frames=60,
    )
    return {path.name: path.read_bytes() for path in folder.glob("*.ts")}


def playlist(numbers, ended=False, base="", sequence=None):
    head = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXT-X-MEDIA-SEQUENCE:{numbers[0] if sequence is None else sequence}\n"
    return (head + "".join(f"#EXTINF:0.2,\n{base}{n}.ts\n" for n in numbers) + "#EXT-X-ENDLIST\n" * ended).encode()


def in_turn(*bodies):
    """Answers with each once, and from then on with the last."""
    for body in itertools.chain(bodies, itertools.repeat(bodies[-1])):
        yield lambda request, _, body=body: send(request, body)


def redirect(address):
    return itertools.repeat(lambda request, _: request.start(302, Location=address))


def count(done):
    """The frames that came, with those that were dropped."""
    return 1 + max(line["frame"] for line in done.lines if "frame" in line)


def test_hls_ends_with_its_playlist(segments):
    with FileServer(segments | {"a.m3u8": b""}) as server:
        server.faults["a.m3u8"] = in_turn(playlist([0, 1, 2]), playlist([0, 1, 2, 3], ended=True))
        done = detect(f"{server.address}/a.m3u8")
    assert 30 < count(done) <= 40
    assert "warning" not in done.err


def test_frozen_hls_is_lost_and_gives_no_frame_twice(segments):
    with FileServer(segments | {"a.m3u8": playlist([0, 1, 2])}) as server:
        done = detect(f"{server.address}/a.m3u8", "--stall", 0.25, "--reconnect", 0.5, status=1)
    assert len(server.ranges("0.ts")) > 1
    assert 20 < count(done) <= 30
    assert "did not come back" in done.lines[-1]["error"]
    assert "is back" not in done.err


def test_hls_that_starts_again_is_followed(segments):
    again = playlist([3, 4], sequence=0)
    with FileServer(segments | {"a.m3u8": b""}) as server:
        server.faults["a.m3u8"] = in_turn(playlist([0, 1, 2], sequence=70), again, again, again + b"#EXT-X-ENDLIST\n")
        done = detect(f"{server.address}/a.m3u8")
    assert 30 <= count(done) <= 50, "the old playlist's later segments go with it"
    assert server.ranges("4.ts")
    assert "its playlist has started again" in done.err


def test_an_unfinished_playlist_on_disk_is_read_from_its_start_and_ends(segments, tmp_path):
    for name, content in (segments | {"a.m3u8": playlist(range(6))}).items():
        (tmp_path / name).write_bytes(content)
    done = detect(tmp_path / "a.m3u8", "--stall", 0.1, status=1)
    assert count(done) == 60
    assert "no video came for 0.4 s" in done.lines[-1]["error"]


def test_missing_segments_are_reported(segments):
    lists = {"middle.m3u8": playlist([0, 9, 2], ended=True), "end.m3u8": playlist([0, 9], ended=True), "live.m3u8": b""}
    with FileServer(segments | lists) as server:
        done = detect(f"{server.address}/middle.m3u8")
        assert f"has a gap: {server.address}/9.ts cannot be opened: Server returned 404" in done.err
        assert [line["time"] for line in done.lines] == [i / 50 for i in (*range(10), *range(20, 30))]
        assert "is cut short at frame 10" in detect(f"{server.address}/end.m3u8", status=1).lines[-1]["error"]
        server.faults["live.m3u8"] = in_turn(playlist([0, 1]), playlist([4, 5], ended=True))
        assert "has a gap: segments left the playlist" in detect(f"{server.address}/live.m3u8").err


@pytest.mark.parametrize("sender", [send_chunks, send_and_close])
def test_files_without_a_length_give_each_frame_once(sender):
    muxers = "mpegts", "matroska", "flv", "avi", "h264", "mp4"
    files = {muxer: clips.moving("-movflags", "frag_keyframe+empty_moov", "-f", muxer, "-") for muxer in muxers}
    with FileServer(files | {"snapshot.png": PICTURE.read_bytes()}) as server:
        server.faults = {name: itertools.repeat(sender) for name in server.files}
        done = detect(*(f"{server.address}/{name}" for name in server.files))
    for name in server.files:
        frames = [line["frame"] for line in done.lines if line["source"].endswith(f"/{name}")]
        assert frames == [*range(30 if name in muxers else 1)], name
    assert "warning" not in done.err


def test_chunks_that_break_off_are_cut_short_and_slow_ones_end():
    with FileServer({"a.ts": clips.moving("-f", "mpegts", "-", frames=20)}) as server:
        server.faults["a.ts"] = iter([partial(send_chunks, most=15)])
        assert "the connection broke" in detect(f"{server.address}/a.ts", status=1).lines[-1]["error"]
        server.faults["a.ts"] = iter([partial(send_chunks, pause=0.1), send_chunks])
        done = detect(f"{server.address}/a.ts")
    assert "dropped" in done.lines[0], "at the pace of a camera, it is live"
    assert count(done) <= 20
    assert "warning" not in done.err


def test_answers_of_other_kinds_are_named():
    radio = clips.ffmpeg("-f", "lavfi", "-i", "sine=duration=1", "-f", "adts", "-")
    answers = {
        "is a web page": ("text/html; charset=utf-8", b"<!doctype html><title>Camera</title>"),
        "is a playlist": ("audio/x-mpegURL", b"#EXTM3U\n#EXTINF:-1,Gate\ngate.mp4\n"),
        "answers with application/json": ("application/json", b'{"error": "log in"}'),
        "only sound": ("audio/aac", radio),
    }

    def answer(request, body, kind):
        request.start(200, Content_Type=kind)
        request.wfile.write(body)

    for cause, (kind, body) in answers.items():
        with FileServer({"watch": body}) as server:
            server.faults["watch"] = iter([partial(answer, kind=kind)])
            assert cause in detect(f"{server.address}/watch", status=1).only["error"]


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    """One for the servers' address, and one for another host."""
    folder = tmp_path_factory.mktemp("certificates")
    return self_signed(folder / "right.pem", "IP:127.0.0.1"), self_signed(folder / "other.pem", "DNS:other.invalid")


@pytest.fixture(scope="module")
def camera():
    return partial(RtspCamera, clips.moving("-aud", 1, "-f", "h264", "-"))


@needs_openssl
@pytest.mark.parametrize("way", ["file", "redirect", "segments", "rtsps"])
def test_no_request_is_sent_before_the_certificate_is_checked(way, certificates, segments, camera):
    right, other = certificates
    for certificate, options, refusal in (
        (right, [], "failed verification"),
        (right, ["--tls-ca", other], "failed verification"),
        (other, ["--tls-ca", other], "does not match hostname"),
        (right, ["--tls-ca", right], None),
        (other, ["--no-verify-tls"], None),
    ):
        server = (camera() if way == "rtsps" else FileServer(segments)).secured(certificate)
        listed = playlist([0, 1], ended=True, base=f"{server.address}/")
        with server, FileServer({"a.m3u8": listed, "moved": b""}) as plain:
            plain.faults["moved"] = redirect(f"{server.address}/0.ts")
            address = {
                "file": f"https://{LOGIN}@{server.host}/0.ts",
                "redirect": f"{plain.address}/moved",
                "segments": f"{plain.address}/a.m3u8",
                "rtsps": server.address,
            }[way]
            lines = detect(address, "--frames", 3, *options, status=1 if refusal else 0).lines
        if refusal:
            assert refusal in lines[0]["error"]
            assert not (server.authorizations if way == "rtsps" else server.requests)
        else:
            assert len(lines) == 3


@needs_openssl
def test_other_protocols_over_tls_are_checked_or_refused(certificates, segments):
    manifest = """<MPD xmlns="urn:mpeg:dash:schema:mpd:2011" profiles="urn:mpeg:dash:profile:isoff-live:2011"
        type="static" mediaPresentationDuration="PT1S"><Period><AdaptationSet contentType="video">
        <Representation id="0" mimeType="video/mp2t" bandwidth="1">
        <BaseURL>{}/0.ts</BaseURL></Representation></AdaptationSet></Period></MPD>"""
    with (
        FileServer(segments).secured(certificates[0]) as server,
        FileServer({"a.mpd": manifest.format(server.address).encode()}) as plain,
    ):
        assert "failed verification" in detect(f"rtmps://{server.host}/live/key", status=1).only["error"]
        assert "cannot check the certificate" in detect(f"rtmpts://{server.host}/live/key", status=1).only["error"]
        # Only some versions of FFmpeg let DASH's segments be checked.
        refusal = detect(f"{plain.address}/a.mpd", status=1).only["error"]
        assert "cannot check the certificate" in refusal or "failed verification" in refusal
        assert not server.requests
        assert count(detect(f"{plain.address}/a.mpd", "--no-verify-tls")) == 10
        assert "in PEM form" in detect(f"{server.address}/0.ts", "--tls-ca", PICTURE, status=1).only["error"]


@needs_openssl
def test_a_redirect_takes_no_password_to_another_host_or_out_of_tls(certificates, camera):
    with camera() as first, camera().secured(certificates[0]) as secure, camera() as second:
        first.moved_to = f"rtsp://localhost:{second.server_port}/live"
        secure.moved_to = f"rtsp://{second.host}/live"
        assert "another host" in detect(first.address, status=1).only["error"]
        assert "not encrypted" in detect(secure.address, "--tls-ca", certificates[0], status=1).only["error"]
        assert not second.authorizations
        first.moved_to = f"rtsp://{first.host}/elsewhere"
        assert len(detect(first.address, "--frames", 2).lines) == 2

    logins = []

    def ask(request, _):
        logins.append(request.headers["Authorization"])
        request.start(401, WWW_Authenticate='Basic realm="other"')

    with FileServer({"a": b""}) as first, FileServer({"b": b""}) as second:
        first.faults["a"] = redirect(f"http://localhost:{second.server_port}/b")
        second.faults["b"] = itertools.repeat(ask)
        assert "401" in detect(f"http://{LOGIN}@{first.host}/a", status=1).only["error"]
    assert set(logins) == {None}
