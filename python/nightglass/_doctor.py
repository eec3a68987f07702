"""What `nightglass doctor` prints."""

from dataclasses import dataclass

from . import _native
from ._info import DeviceInfo


@dataclass(frozen=True)
class BuildInfo:
    type: str
    compiler: str
    target: str
    cuda: str
    """The toolkit's version. Empty without the CUDA back end."""
    cuda_architectures: tuple[str, ...]


@dataclass(frozen=True)
class HostInfo:
    system: str
    """The operating system, with its version."""
    cores: int
    """Those that this process may use."""
    instruction_sets: tuple[str, ...]
    """What both the build and the processor have, best first. The first is in use."""
    int8_instructions: tuple[str, ...]
    bf16_instructions: tuple[str, ...]
    environment: tuple[str, ...]
    """NAME=value for each variable that is set, of those that steer the choice and the use of devices."""


@dataclass(frozen=True)
class DeviceChoice:
    device: DeviceInfo
    chosen: bool
    """By "auto". Exactly one device is."""
    reason: str
    """Why it is or is not. For a device that cannot be used, this is its problem."""


@dataclass(frozen=True)
class Feature:
    """Something that rests on another's library."""

    name: str
    library: str
    """With its version. Empty if there is a problem."""
    problem: str
    """Why it cannot be used, and the remedy. Empty if it can."""


@dataclass(frozen=True)
class SystemReport:
    version: str
    build: BuildInfo
    host: HostInfo
    devices: tuple[DeviceChoice, ...]
    """In the order that "auto" prefers them."""
    features: tuple[Feature, ...]
    video_decoders: tuple[str, ...]
    """FFmpeg's decoder for each of the common codecs that it can read. Empty without video."""


def doctor() -> SystemReport:
    """All that a bug report needs. It opens every device and loads every optional library, but does not start MPI."""
    version, build, host, devices, features, video_decoders = _native.doctor()
    choices = tuple(DeviceChoice(DeviceInfo(*device), *choice) for device, *choice in devices)
    libraries = tuple(Feature(*fields) for fields in features)
    return SystemReport(version, BuildInfo(*build), HostInfo(*host), choices, libraries, video_decoders)
