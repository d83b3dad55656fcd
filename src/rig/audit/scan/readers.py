"""Searches the text of one file."""

from rig.audit.scan.code import read_code, read_json, read_toml
from rig.audit.scan.lines import read_dockerfile, read_lines
from rig.audit.scan.match import Scan, SourceText
from rig.audit.scan.shell import read_shell
from rig.audit.scan.yamls import read_yaml


def read(scan: Scan, kind: str, text: SourceText) -> None:
    """`kind` is a format, which may be followed by a colon and the key that held the text."""
    kind, _, key = kind.partition(":")
    match kind:
        case "piece":  # Part of a file that a script writes, which need not parse by itself.
            known = len(scan.unparsed)
            read(scan, key, text)
            del scan.unparsed[known:]
        case "shell" | "maybe-shell":
            read_shell(scan, text, key, sure=kind == "shell")
        case "python" | "javascript" | "typescript":
            read_code(scan, kind, text)
        case "json":
            read_json(scan, text, key)
        case "toml":
            read_toml(scan, text)
        case "yaml":
            read_yaml(scan, text)
        case "front-matter":
            read(scan, "piece:yaml", text.part(text.text.partition("\n---")[0]))
        case "dockerfile":
            read_dockerfile(scan, text)
        case "prose":
            pass
        case _:
            read_lines(scan, text, make=kind == "make")
