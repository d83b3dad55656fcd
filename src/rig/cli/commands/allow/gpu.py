"""`rig allow gpu`."""

import click
from msgspec.structs import replace

from rig.cli.commands.allow.stored import Stored, remove_option, say
from rig.core.sandbox.devices import gpu_devices


@click.command()
@remove_option
def gpu(remove: bool) -> None:
    """Let commands use the GPU: the NVIDIA, AMD and DRI devices."""
    stored = Stored(remove)
    with stored.changing():
        stored.now = replace(stored.now, gpu=not remove)
    stored.report("the GPU", remove)
    if not remove:
        devices = gpu_devices()
        say(f"Commands see {', '.join(devices)}." if devices else "This machine has no GPU device at the moment.")
        say("A command can then call the GPU's driver in the kernel, and rig does not limit the GPU's memory.")
