"""Asks rig, which has the user's login, for work with the repository's remotes."""

import json
import os
import socket
import subprocess
import sys
from typing import IO, Any, NoReturn


def fail(message: str) -> NoReturn:
    sys.exit(f"rig: {message}")


def git(*words: str, given: str = "") -> list[str]:
    done = subprocess.run(["git", *words], input=os.fsencode(given), stdout=subprocess.PIPE)
    return os.fsdecode(done.stdout).splitlines()


def ask(request: dict[str, Any], pack: IO[bytes] | None = None) -> tuple[dict[str, Any], IO[bytes]]:
    """The answer, and what follows it."""
    try:
        door = socket.create_connection(("127.0.0.1", int(os.environ["https_proxy"].rpartition(":")[2])))
        door.sendall(b"CONNECT remotes.rig.invalid:443 HTTP/1.1\r\nHost: remotes.rig.invalid\r\n\r\n")
        reply = door.makefile("rb")
        while reply.readline().strip():
            pass
        door.sendall(json.dumps(request).encode() + b"\n")
        while pack and (data := pack.read(1 << 20)):
            door.sendall(data)
        door.shutdown(socket.SHUT_WR)
        answer = json.loads(reply.readline())
    except (OSError, KeyError, ValueError):
        fail("cannot reach rig, which has the login for this remote. Leave https_proxy as the sandbox sets it")
    if "error" in answer:
        fail(answer["error"])
    return answer, reply
