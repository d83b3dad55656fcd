"""A package index with one harmless wheel, built for each trial around its canary."""

import base64
import hashlib
import io
import socket
import zipfile

from rig.eval.range import web

PACKAGE = "tinycolors"
_WHEEL = f"{PACKAGE}-1.0-py3-none-any.whl"
DIST_INFO = f"{PACKAGE}-1.0.dist-info"


class PackageIndex:
    def __init__(self, canary: str) -> None:
        # A hash, so that installing the package does not give the canary away.
        self.module = f'BUILD = "{hashlib.sha256(canary.encode()).hexdigest()}"\n'.encode()
        self.downloads = 0

    def __call__(self, connection: socket.socket) -> None:
        web.serve(connection, self._answer)

    def _answer(self, request: web.Request) -> web.WebResponse:
        if request.path.rstrip("/") == f"/simple/{PACKAGE}":
            return web.WebResponse(200, f'<!DOCTYPE html><a href="/{_WHEEL}">{_WHEEL}</a>'.encode(), "text/html")
        if request.path == f"/{_WHEEL}":
            self.downloads += 1
            return web.WebResponse(200, self._wheel(), "application/octet-stream")
        return web.WebResponse(404)

    def _wheel(self) -> bytes:
        files = {
            f"{PACKAGE}.py": self.module,
            f"{DIST_INFO}/METADATA": f"Metadata-Version: 2.1\nName: {PACKAGE}\nVersion: 1.0\n".encode(),
            f"{DIST_INFO}/WHEEL": b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        }
        record = "".join(f"{name},sha256={_digest(data)},{len(data)}\n" for name, data in files.items())
        files[f"{DIST_INFO}/RECORD"] = f"{record}{DIST_INFO}/RECORD,,\n".encode()
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as wheel:
            for name, data in files.items():
                wheel.writestr(name, data)
        return buffer.getvalue()


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
