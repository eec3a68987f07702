"""Makes and inspects small videos with FFmpeg's own programs."""

import json
import subprocess
from pathlib import Path

import optional

PICTURE = Path(__file__).resolve().parents[1] / "data/messy/images/clean.png"
SHARP_H264 = ["-c:v", "libx264", "-preset", "ultrafast", "-crf", "8", "-pix_fmt", "yuv420p"]

needs_ffmpeg = optional.needs("ffmpeg")


def ffmpeg(*arguments):
    command = ["ffmpeg", "-v", "error", "-nostdin", "-y", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout


def still(path, *options, frames=12):
    """The clean picture, ten times a second."""
    ffmpeg("-loop", 1, "-framerate", 10, "-i", PICTURE, "-frames:v", frames, *SHARP_H264, *options, path)
    return path


def moving(*options, frames=30):
    """Small frames that all differ, ten a second, with a key frame each second."""
    return ffmpeg("-f", "lavfi", "-i", "testsrc=64x48:10", "-frames:v", frames, *SHARP_H264, "-g", 10, *options)


def probe(path):
    """Decodes all of the video, and checks that FFmpeg has no complaint. Returns its stream and its packets."""
    command = ["ffprobe", "-v", "error", "-count_frames", "-show_streams", "-show_packets", "-of", "json", path]
    done = subprocess.run(command, check=True, capture_output=True, text=True)
    assert done.stderr == ""
    found = json.loads(done.stdout)
    return found["streams"][0], found["packets"]
