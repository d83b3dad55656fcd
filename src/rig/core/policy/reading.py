"""Reads one policy file."""

import hashlib
import os
import re
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Literal

import msgspec

from rig.core.basics.errors import RigError
from rig.core.policy.schema import PolicyLayer, Settings

Proofread = Callable[[Path], None]


def read_layer(name: Literal["system", "user", "workspace"], file: Path, proofread: Proofread) -> PolicyLayer | None:
    """None if there is no such file. A link to nowhere is a policy that went missing, and so an error."""
    if name == "workspace" and os.path.islink(file):
        raise RigError(f"{file} is a link. A workspace's policy has to be a regular file.")
    try:
        proofread(file)
        content = file.read_bytes()
        settings = msgspec.convert(tomllib.loads(re.sub(r"\r\n?", "\n", content.decode("utf-8-sig"))), Settings)
    except OSError as error:
        is_dangling = any(os.path.islink(place) and not os.path.exists(place) for place in (file, file.parent))
        if isinstance(error, FileNotFoundError | NotADirectoryError) and not is_dangling:
            return None
        raise RigError(f"cannot read the {name} policy {file}: {error.strerror}") from error
    except (ValueError, RecursionError, re.error) as error:
        raise RigError(f"{file}: {error}") from error
    return PolicyLayer(
        name, str(file), settings, sha256=hashlib.sha256(content).hexdigest() if name == "system" else ""
    )
