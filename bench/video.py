"""Measures video: a long file's rate against the model's own, its memory, and the delay of a live stream.

python bench/video.py MODEL CLIP

With `--device cuda` it takes the clip as it is, and gives the rates of the command, of Python and of FFmpeg's
decoder alone. Run it under `taskset` for fewer cores.
"""

import argparse
import http.server
import io
import itertools
import json
import os
import statistics
import subprocess
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

import PIL.Image

import nightglass as ng

BITS = 16
BIT_PIXELS = 32


def resident_mib(process: int) -> float:
    lines = Path(f"/proc/{process}/status").read_text().splitlines()
    return next((int(line.split()[1]) / 1024 for line in lines if line.startswith("VmRSS")), 0)


def file_rate(command: list[str], frames: int) -> tuple[float, list[float]]:
    """Frames a second, and the memory at each quarter of the way."""
    memory = []
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert process.stdout
        process.stdout.readline()
        start = time.perf_counter()
        for count, _ in enumerate(process.stdout, 1):
            if count % ((frames - 50) // 4) == 0:
                memory.append(resident_mib(process.pid))
        seconds = time.perf_counter() - start
    assert process.returncode == 0
    return count / seconds, memory


def measure_file(program: str, model: str, clip: str, frames: int, rounds: int) -> None:
    def model_rate() -> float:
        bench = [program, "bench", model, "--json", "--runs", "300", "--device", "cpu"]
        return 1000 / float(json.loads(subprocess.run(bench, capture_output=True, check=True).stdout)["frame_ms"])

    with tempfile.TemporaryDirectory() as folder:
        long = f"{folder}/long.mp4"
        loop = ["ffmpeg", "-v", "error", "-stream_loop", "-1", "-i", clip, "-frames:v", str(frames), "-c", "copy", long]
        subprocess.run(loop, check=True)
        for _ in range(rounds):
            alone = model_rate()
            rate, memory = file_rate([program, "detect", model, long, "--json", "--device", "cpu"], frames)
            quarters = ", ".join(f"{mib:.1f}" for mib in memory)
            print(f"file: {rate:.0f} frames a second, {rate / alone:.0%} of bench's {alone:.0f}; MiB: {quarters}")


def measure_on_gpu(options: argparse.Namespace) -> None:
    """Our rates are from the first frame to the last."""
    model = ng.load(options.model, options.weights, device=options.device)
    with model.stream(options.clip, options.threshold) as stream:
        next(stream)
        start = time.perf_counter()
        frames = sum(1 for _ in stream)
        in_python = frames / (time.perf_counter() - start)
    detect = [options.program, "detect", options.model, options.clip, "--json", "--device", options.device]
    weights = ["--weights", options.weights] if options.weights else []
    rate, _ = file_rate([*detect, "--threshold", str(options.threshold), *weights], frames)
    start = time.perf_counter()
    subprocess.run(["ffmpeg", "-nostdin", "-v", "error", "-i", options.clip, "-an", "-f", "null", "-"], check=True)
    decoder = frames / (time.perf_counter() - start)
    rates = f"the command {rate:.0f}, Python {in_python:.0f}, the decoder alone {decoder:.0f}"
    print(f"{len(os.sched_getaffinity(0))} cores, frames a second: {rates}")


def numbered_jpeg(number: int) -> bytes:
    bits = bytes(255 * (number >> bit & 1) for bit in range(BITS))
    picture = PIL.Image.frombytes("L", (BITS, 1), bits).resize((BITS * BIT_PIXELS, 288), PIL.Image.Resampling.NEAREST)
    encoded = io.BytesIO()
    picture.save(encoded, "JPEG")
    return encoded.getvalue()


def measure_live(model: ng.Model, rate: float, seconds: float) -> None:
    """The camera stalls a third of the way through, and hangs up after two thirds."""
    sent: dict[int, float] = {}
    numbers = itertools.count()
    start = time.perf_counter()
    troubles = [(seconds / 3, 3.0), (seconds * 2 / 3, 0.0)]

    class Camera(http.server.BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            with suppress(ConnectionError):
                self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: multipart/x-mixed-replace; boundary=b\r\n\r\n")
                while not troubles or time.perf_counter() - start < troubles[0][0]:
                    jpeg = numbered_jpeg(number := next(numbers) % 2**BITS)
                    sent[number] = time.perf_counter()
                    head = b"--b\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(jpeg)
                    self.wfile.write(head + jpeg + b"\r\n")
                    time.sleep(1 / rate)
                time.sleep(troubles.pop(0)[1])

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Camera) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        delays = []
        with model.stream(f"http://127.0.0.1:{server.server_port}/", stall=1) as stream:
            for frame, _ in stream:
                bits = frame[0, BIT_PIXELS // 2 :: BIT_PIXELS, 0] > 127
                delays.append(1000 * (time.perf_counter() - sent[sum(int(on) << bit for bit, on in enumerate(bits))]))
                if time.perf_counter() - start > seconds:
                    break
        server.shutdown()
    quarter = len(delays) // 4
    medians = ", ".join(f"{statistics.median(delays[i * quarter :][:quarter]):.0f}" for i in range(4))
    print(f"live: {len(delays)} used, {frame.dropped} dropped; median ms by quarter: {medians}; most {max(delays):.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("clip")
    parser.add_argument("--program", default="build/bin/nightglass")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--weights", help="on a GPU")
    parser.add_argument("--threshold", type=float, default=0.25, help="on a GPU")
    parser.add_argument("--frames", type=int, default=4000, help="of the long file")
    parser.add_argument("--rounds", type=int, default=3, help="through the long file")
    parser.add_argument("--seconds", type=float, default=30, help="of the live stream")
    options = parser.parse_args()
    if options.device != "cpu":
        measure_on_gpu(options)
        return
    if options.rounds > 0:
        measure_file(options.program, options.model, options.clip, options.frames, options.rounds)
    if options.seconds > 0:
        # At this size it cannot keep up.
        measure_live(ng.load(options.model, device="cpu", size=(960, 960)), 100, options.seconds)


if __name__ == "__main__":
    main()
