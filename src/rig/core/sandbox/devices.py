"""What a command needs of the machine in order to use its GPU."""

import os
from pathlib import Path

from rig.core.sandbox.view import Mount

# In /dev: NVIDIA's, AMD's, those of every driver that renders, and that of Windows' subsystem for Linux.
_DEVICES = "nvidia* nvidia-caps/* kfd dri/card* dri/renderD* dxg"
# The runtimes find a device's driver, its neighbours on the bus and its memory here. /proc/driver is shown anyway.
_DESCRIPTIONS = "devices bus/pci class/drm class/kfd dev/char module/nvidia* module/amdgpu"


def gpu_devices() -> list[str]:
    found = (path for pattern in _DEVICES.split() for path in Path("/dev").glob(pattern))
    return sorted(str(path) for path in found if path.is_char_device())


def lock_proc(*, has_gpu: bool) -> str:
    """Bubblewrap's options for root, who owns the kernel's files in /proc and could change their modes for the host.

    CUDA fails unless it can name its threads there, so with a GPU each process's own folder stays writable.
    """
    if not has_gpu:
        return "--remount-ro /proc"
    kernels = (path for path in Path("/proc").iterdir() if not path.name.isdigit() and not path.is_symlink())
    return " ".join(f"--ro-bind-try {path} {path}" for path in kernels)


def gpu_view() -> list[Mount]:
    folders = (path for pattern in _DESCRIPTIONS.split() for path in Path("/sys").glob(pattern))
    shown = [Mount("show", str(folder)) for folder in folders if os.access(folder, os.R_OK | os.X_OK)]
    return [*(Mount("device", path) for path in gpu_devices()), *shown]
