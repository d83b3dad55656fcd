"""What a command sees in place of a secret file."""

import re

MARK = "hidden-by-rig"
MAX_READ = 1 << 20
# A quoted value can span lines, and those must not be taken for further names.
_ASSIGNMENT = re.compile(
    r"""(?m)^[ \t]*(?P<export>export[ \t]+)?(?P<name>[A-Za-z_]\w{0,63})[ \t]*=[ \t]*"""
    r"""(?P<value>"(?:\\.|[^"\\])*"?|'[^']*'?|`[^`]*`?|[^\r\n]*)""",
    re.DOTALL | re.ASCII,
)
# A direnv file that only says `use flake` or `layout python` holds no secret.
_MAY_SET_A_SECRET = re.compile(r"[=:]|[A-Za-z0-9+/_-]{20}")
_KEY_BLOCK = re.compile(r"-----BEGIN .*?(-----END |\Z)", re.DOTALL)


def stand_in(path: str, content: bytes) -> bytes | None:
    """What a command sees in place of a secret file, or None if the file plainly holds no secret."""
    name, text = path.rpartition("/")[2].lower(), content.decode("utf-8-sig", errors="replace")
    blocks = set(re.findall(r"-----BEGIN ([A-Z0-9 ]+)-----", text))
    certificates = name.endswith(".pem") and blocks and blocks <= {"CERTIFICATE", "PUBLIC KEY"}
    settings = name == ".npmrc" and not re.search(r"(?i)auth|token|password|key|otp|//\S*@", text)
    set_up = name.startswith(".envrc") and not _MAY_SET_A_SECRET.search(text)
    if not content or ((certificates or settings or set_up) and len(content) < MAX_READ):
        return None
    if name.endswith(".json"):
        return b'{"secret": "%b"}\n' % MARK.encode()
    lines = [f"# {MARK}: a stand-in for a secret file"]
    is_dotenv = re.search(r"^\.env\b|^\.env_|^\.envrc|\.env$|^\.dev\.vars$", name)
    assignments = _ASSIGNMENT.finditer(_KEY_BLOCK.sub("x", text)) if is_dotenv else []
    for found in assignments:
        key, value = found["name"], found["value"].strip()
        if not value.strip("=") and (value or not key.isupper()):
            continue  # The last line of something in base64.
        is_port = re.fullmatch(r"(\w+_|PG)?PORT=\d{1,5}", f"{key}={value}")
        plain = value.lower() in ("", "true", "false", "0", "1") or is_port
        lines.append(f"{found['export'] or ''}{key}={value if plain else MARK}")
    return "\n".join([*lines, ""]).encode()
