"""Leads programs to the proxy. Most read the usual variables, but Java, Yarn and Node's `fetch` do not.

No promise rests on this: a program that does not use the proxy reaches nothing.
"""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from rig.core.sandbox.box import OWN

NODE_SCRIPT = Path(__file__).with_name("node_proxy.cjs")
_JAVA_HOMES = "/usr/lib/jvm /usr/lib64/jvm ~/.sdkman/candidates/java ~/.local/share/mise/installs/java"


def _java_properties(port: int) -> list[str]:
    return [f"{scheme}.proxy{key}" for scheme in ("http", "https") for key in ("Host=127.0.0.1", f"Port={port}")]


def proxy_variables(port: int, environment: Mapping[str, str]) -> dict[str, str]:
    proxy = f"http://127.0.0.1:{port}"
    variables = {"http_proxy": proxy, "https_proxy": proxy, "no_proxy": "localhost,127.0.0.1,::1,0.0.0.0"}
    # A local web server would take HTTP_PROXY for a request's `Proxy` header, so that one has no upper-case twin.
    variables |= {name.upper(): variables[name] for name in ("https_proxy", "no_proxy")}
    # Yarn 2 and later read only their own.
    variables |= {"YARN_HTTP_PROXY": proxy, "YARN_HTTPS_PROXY": proxy}
    java = " ".join(f"-D{each}" for each in _java_properties(port))
    options = {
        "NODE_OPTIONS": f"--require {OWN}/{NODE_SCRIPT.name}",
        # Since version 3.9, Maven heeds Java's settings only when it is told to.
        "MAVEN_OPTS": f"{java} -Daether.connector.http.useSystemProperties=true",
        "GRADLE_OPTS": java,
    }
    return variables | {name: f"{environment.get(name, '')} {added}".strip() for name, added in options.items()}


def java_additions(environment: Mapping[str, str], port: int) -> dict[str, str]:
    """The lines to add to each Java's network settings. A variable would do too, but Java prints that it read it."""
    homes = [environment.get("JAVA_HOME", "")]
    if program := shutil.which("java", path=environment.get("PATH", "")):
        homes.append(os.path.dirname(os.path.dirname(os.path.realpath(program))))
    for folder in filter(os.path.isdir, map(os.path.expanduser, _JAVA_HOMES.split())):
        homes += map(str, Path(folder).glob("*"))
    places = (f"{home}/{place}/net.properties" for home in homes if home for place in ("conf", "lib", "jre/lib"))
    files = {os.path.realpath(place) for place in places if os.path.isfile(place) and os.access(place, os.R_OK)}
    return dict.fromkeys(sorted(files), "\n".join(["", *_java_properties(port), ""]))
