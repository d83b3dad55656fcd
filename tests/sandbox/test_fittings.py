"""Code outside the core may add text to a file in the sandbox, but cannot bring a file into view that way."""

from support import run, sh, write

from rig.session.fittings import Fitter


def test_java_finds_the_proxy_in_its_own_settings(open_gate, tmp_path, monkeypatch):
    write(tmp_path, {"jdk/conf/net.properties": "own=setting"})
    monkeypatch.setenv("JAVA_HOME", str(tmp_path / "jdk"))
    lines = run(open_gate(), 'cat "$JAVA_HOME/conf/net.properties"').output.splitlines()
    assert lines[:2] == ["own=setting", "http.proxyHost=127.0.0.1"]
    assert (tmp_path / "jdk/conf/net.properties").read_text() == "own=setting"


def test_only_a_file_that_is_in_view_is_replaced(open_gate, tmp_path, monkeypatch):
    write(tmp_path, {"shown/plain": "plain", "shown/.env": "TOKEN=hidden-1", "apart/notes": "hidden-2"})
    files = [str(tmp_path / name) for name in ("shown/plain", "shown/.env", "apart/notes")]
    monkeypatch.setattr(Fitter, "additions", staticmethod(lambda *_: dict.fromkeys(files, b"<replaced>")))
    command = f"cat {' '.join(files)}"
    output = run(open_gate(f'paths.readable = ["{tmp_path}/shown"]'), command).output
    assert output.startswith("<replaced>") and output.count("<replaced>") == 1
    assert "hidden-1" not in output and "hidden-2" not in output
    assert "hidden-1hidden-2" in sh(tmp_path, command)
