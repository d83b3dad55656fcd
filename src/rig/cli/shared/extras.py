"""Names the command that adds an optional extra to this installation of rig."""

import importlib.metadata
import importlib.util
import json
import shlex
import sys
from pathlib import Path
from urllib.parse import unquote, urlsplit

from rig.core.basics.errors import RigError


def missing_extra(extra: str, what_is_needed: str) -> RigError:
    return RigError(f"{what_is_needed}. Install it: {install_command(extra)}")


def install_command(extra: str) -> str:
    """It names the place that rig was installed from. By rig's name alone, an index could supply another project."""
    source = _source(extra)
    if Path(sys.prefix, "pipx_metadata.json").exists():
        return shlex.join(["pipx", "install", "--force", *source])
    if Path(sys.prefix, "uv-receipt.toml").exists():
        return shlex.join(["uv", "tool", "install", "--force", *source])
    if not importlib.util.find_spec("pip"):
        return shlex.join(["uv", "pip", "install", "--python", sys.executable, *source])
    return shlex.join([sys.executable, "-m", "pip", "install", *source])


def _source(extra: str) -> list[str]:
    """Installers record it in direct_url.json (PEP 610)."""
    try:
        record = json.loads(importlib.metadata.distribution("rig-harness").read_text("direct_url.json") or "")
    except (importlib.metadata.PackageNotFoundError, ValueError):
        return [f"/path/to/rig[{extra}]"]
    if vcs := record.get("vcs_info"):
        return [f"rig-harness[{extra}] @ {vcs['vcs']}+{record['url']}@{vcs['commit_id']}"]
    url = urlsplit(record["url"])
    if url.scheme != "file":
        return [f"rig-harness[{extra}] @ {record['url']}"]
    path = f"{unquote(url.path)}[{extra}]"
    return ["--editable", path] if record.get("dir_info", {}).get("editable") else [path]
