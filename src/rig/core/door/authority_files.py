"""Reads the files of authorities that the user's variables name. It is apart from `ssl`, which is slow to import."""

import contextlib
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

# Each names a file of authorities. Programs trust those of the first kind beside the system's, and the others instead.
ADDING_VARIABLES = ("NODE_EXTRA_CA_CERTS", "CODEX_CA_CERTIFICATE")
AUTHORITY_VARIABLES = (*ADDING_VARIABLES, "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO")
ALL_VARIABLES = (*AUTHORITY_VARIABLES, "PIP_CERT", "CARGO_HTTP_CAINFO")
# The file in which the sandbox gets all of them, with the door's own.
ALL_AUTHORITIES = "authorities.pem"
CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[\sA-Za-z0-9+/=]+-----END CERTIFICATE-----", re.ASCII)


def certificates_in(files: Iterable[str]) -> list[str]:
    """Nothing else of a file is taken, since it may hold a private key too."""
    found = []
    for file in filter(os.path.isfile, dict.fromkeys(files)):
        with contextlib.suppress(OSError), open(file, encoding="latin-1") as text:
            found += CERTIFICATE.findall(text.read(4 << 20))
    return list(dict.fromkeys(found))


def copy_for_sandbox(folder: Path, variables: Mapping[str, str]) -> dict[str, str]:
    """Returns each variable that the user has set, with the name of its copy in the folder."""
    copies = {}
    for name in ALL_VARIABLES:
        if certificates := certificates_in([variables.get(name, "")]):
            copies[name] = f"{name.lower()}.pem"
            (folder / copies[name]).write_text("\n".join([*certificates, ""]))
    return copies
