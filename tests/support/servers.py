"""Cameras and a file server on loopback, which can be told to misbehave."""

import base64
import contextlib
import hashlib
import http.client
import http.server
import itertools
import re
import ssl
import struct
import subprocess
import threading
import time
from pathlib import Path

MESSY = Path(__file__).resolve().parents[1] / "data/messy"
LOGIN = "admin:hunter2"


class Server(http.server.ThreadingHTTPServer):
    scheme = "http"

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.closing = threading.Event()
        self.host = f"127.0.0.1:{self.server_port}"
        self.address = f"{self.scheme}://{self.host}"

    def secured(self, certificate):
        """The same server behind TLS."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate)
        self.socket = context.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.address = self.address.replace(":", "s:", 1)
        return self

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.closing.set()
        self.shutdown()
        self.server_close()


def self_signed(path, name):
    """Writes a certificate for a name such as "IP:127.0.0.1", with its key."""
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=camera -keyout - -out -"
    command = [*request.split(), "-addext", f"subjectAltName={name}"]
    path.write_bytes(subprocess.run(command, check=True, capture_output=True).stdout)
    return path


class Handler(http.server.BaseHTTPRequestHandler):
    def handle(self):
        with contextlib.suppress(ConnectionError, ssl.SSLError):
            if self.server.scheme == "http":
                super().handle()
            else:
                self.server.answer(self)

    def do_GET(self):
        self.server.answer(self)

    def start(self, status, **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()

    def log_message(self, *arguments):
        pass


class Camera(Server):
    """Sends `frames` round and round to whoever has the login. `state` is "on", "silent" or "off"."""

    def __init__(self, frames, rate=100):
        super().__init__()
        self.frames, self.rate = frames, rate
        self.state = "on"
        self.connections = 0
        self.authorizations = []  # of every request
        self.sent = 0
        self.limit = float("inf")  # it falls silent once it has sent so many
        self.address = f"{self.scheme}://{LOGIN}@{self.host}/live"

    def admits(self, authorization):
        self.authorizations.append(authorization)
        return authorization == "Basic " + base64.b64encode(LOGIN.encode()).decode()

    def film(self):
        self.connections += 1
        for frame in itertools.cycle(self.frames):
            while (self.state == "silent" or self.sent >= self.limit) and not self.closing.wait(0.01):
                pass
            if self.state == "off" or self.closing.is_set():
                return
            self.sent += 1
            yield frame
            time.sleep(1 / self.rate)


class MjpegCamera(Camera):
    def answer(self, request):
        if not self.admits(request.headers["Authorization"]):
            return request.start(401, WWW_Authenticate='Basic realm="camera"')
        request.start(200, Content_Type="multipart/x-mixed-replace; boundary=frame")
        for jpeg in self.film():
            head = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(jpeg)
            request.wfile.write(head + jpeg + b"\r\n")
        return None


class RtspCamera(Camera):
    """H.264 over the same TCP connection. `coded` is a raw stream with a delimiter before each frame."""

    scheme = "rtsp"
    moved_to = None
    DESCRIPTION = "v=0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=control:video\r\n"

    def __init__(self, coded, rate=100):
        super().__init__([re.split(b"\0?\0\0\1", frame)[1:] for frame in coded.split(b"\0\0\0\1\x09")[1:]], rate)

    def answer(self, request):
        while line := request.rfile.readline().decode():
            headers = http.client.parse_headers(request.rfile)
            status, extra, body = "200 OK", "Session: 1\r\n", ""
            if not self.admits(headers["Authorization"]):
                status, extra = "401 Unauthorized", 'WWW-Authenticate: Basic realm="camera"\r\n'
            elif self.moved_to and not line.split()[1].startswith(self.moved_to):
                status, extra = "302 Moved", f"Location: {self.moved_to}\r\n"
            elif line.startswith("DESCRIBE"):
                body = self.DESCRIPTION
            elif line.startswith("SETUP"):
                extra += "Transport: RTP/AVP/TCP;unicast;interleaved=0-1\r\n"
            reply = f"RTSP/1.0 {status}\r\nCSeq: {headers['CSeq']}\r\n{extra}Content-Length: {len(body)}\r\n\r\n{body}"
            request.wfile.write(reply.encode())
            if line.startswith("PLAY"):
                return self.play(request.wfile)
        return None

    def play(self, connection):
        serial = itertools.count()
        for number, units in enumerate(self.film()):
            for unit in units:
                kind = 96 | (0x80 if unit is units[-1] else 0)
                packet = struct.pack(">BBHII", 0x80, kind, next(serial) % 2**16, number * 90000 // self.rate, 1) + unit
                connection.write(struct.pack(">cBH", b"$", 0, len(packet)) + packet)


class FileServer(Server):
    """Serves `files` by the last part of the path, so it is a proxy too.

    `faults[name]` is an iterator of functions. Each takes the place of one answer, and gets the request and the bytes.
    """

    def __init__(self, files):
        super().__init__()
        self.files = files
        self.faults = {}
        self.requests = []

    def answer(self, request):
        name = request.path.rpartition("/")[2].partition("?")[0]
        self.requests.append((name, request.headers["Range"], request.path))
        if name not in self.files:
            return request.start(404)
        return next(self.faults.get(name, iter([])), send)(request, self.files[name])

    def ranges(self, name):
        return [wanted for asked, wanted, _ in self.requests if asked == name]


def send(request, body, most=None, ranges=True, length=True):
    """Hangs up after `most` bytes."""
    wanted = request.headers["Range"] if ranges else None
    first = int(re.match(r"bytes=(\d+)", wanted)[1]) if wanted else 0
    if wanted and first >= len(body):
        return request.start(416)
    headers = {"Content_Length": len(body) - first} if length else {}
    if wanted:
        headers["Content_Range"] = f"bytes {first}-{len(body) - 1}/{len(body)}"
    request.start(206 if wanted else 200, **headers)
    return request.wfile.write(body[first:][:most])


def send_chunks(request, body, most=None, pause=0):
    """Without the length, in 20 chunks. Hangs up after `most` of them."""
    request.start(200, Transfer_Encoding="chunked")
    step = -(-len(body) // 20)
    for chunk in [*(body[at : at + step] for at in range(0, len(body), step)), b""][:most]:
        request.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        time.sleep(pause)


SHAPES = {f"shapes.{kind}": (MESSY / kind / f"clean.{kind}").read_bytes() for kind in ("cfg", "names", "weights")}


def catalogue_line(file, *addresses, name="shapes", algorithm="sha256", sized=True):
    checksum = hashlib.new(algorithm, SHAPES[file]).hexdigest()
    places = " ".join(f"{address}/{file}" for address in addresses)
    return f"{name} {len(SHAPES[file]) if sized else '-'} {algorithm}:{checksum} {places}\n"


def publish_shapes(server, folder):
    """The settings under which the small detector is a known model named "shapes", and the server is the mirror."""
    catalogue = folder / "models.txt"
    catalogue.write_text("".join(catalogue_line(file, f"{server.address}/origin") for file in SHAPES))
    return {
        "NIGHTGLASS_MODELS": str(catalogue),
        "NIGHTGLASS_MIRROR": f"{server.address}/mirror",
        "NIGHTGLASS_CACHE": str(folder / "cache"),
    }
