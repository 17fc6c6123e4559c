"""What is measured, and on what."""

import contextlib
import hashlib
import json
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from workloads import ROOT


@dataclass(frozen=True)
class Machine:
    command: str  # tilewright's
    name: str
    architecture: str
    memory_bytes: int
    opencl: str | None  # the id of a GPU among the OpenCL devices
    small: bool  # a rehearsal: small sizes, and no table of times

    @property
    def is_simulated(self) -> bool:
        return "simulated" in self.name

    def title(self) -> str:
        query = "nvidia-smi --id=0 --query-gpu=driver_version --format=csv,noheader"
        driver = f", driver {subprocess.getoutput(query)}" if shutil.which("nvidia-smi") else ""
        return f"{self.name} ({self.architecture}{driver}){', at small sizes' if self.small else ''}"

    def stamp(self) -> str:
        """Results with equal stamps come from the same tilewright, kind of device and sizes."""
        digest = hashlib.sha256(f"{self.name} {self.small}".encode())
        for path in [Path(self.command), *sorted((ROOT / "python/tilewright").glob("*.py"))]:
            digest.update(path.read_bytes())
        return digest.hexdigest()[:12]


def _devices(command: str, backend: str, **env: str) -> list[dict[str, Any]]:
    listed = subprocess.check_output([command, "devices", "--json"], env=os.environ | env, timeout=60)
    return [device for device in json.loads(listed)["devices"] if device["id"].startswith(backend)]


def _opencl_gpu(command: str) -> str | None:
    """Containers get NVIDIA's OpenCL library without the file that tells the loader of it, so we then tell it."""
    for env in ({}, {"OCL_ICD_VENDORS": "libnvidia-opencl.so.1"}):
        with contextlib.suppress(subprocess.SubprocessError):
            if gpus := [d["id"] for d in _devices(command, "opencl", **env) if d["available"] and d["gpu"]]:
                os.environ.update(env)
                return str(gpus[0])
    return None


def find(command: str, small: bool) -> Machine:
    """The first CUDA device. Raises LookupError with the reason if there is none."""
    cuda = _devices(command, "cuda")[0]
    if not cuda["available"]:
        raise LookupError(f"there is no CUDA device: {cuda['note']}")
    small |= "simulated" in cuda["name"]
    return Machine(command, cuda["name"], cuda["architecture"], cuda["memory_bytes"], _opencl_gpu(command), small)
