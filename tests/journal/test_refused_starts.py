"""A start that a lock refuses sends a model nothing, and is on the record."""

from fake_model import FakeModel
from journal.conftest import journals, records


def test_classic(rig, system):
    system.write_text('forbid = ["classic"]')
    rig("exec", "--policy", "classic", "--", "true", code=1)
    [[record]] = map(records, journals())
    assert (record["refused"], record["agent"]) == (["forbid.classic"], "rig exec")
    assert "refused by the policy" in rig("log", "--verdict", "refused")


def test_a_proxy_that_would_read_the_requests_counts_as_an_endpoint(rig, system, monkeypatch):
    with FakeModel([]) as proxy:
        for name, value in {"http_proxy": proxy.url, "no_proxy": "", "RIG_BASE_URL": "http://llm.invalid/v1"}.items():
            monkeypatch.setenv(name, value)
        system.write_text('model.hosts = ["llm.invalid"]')
        assert "is the proxy in http_proxy" in rig("run", "--model", "m", "go", code=1) and not proxy.headers
        assert records(*journals())[0]["refused"] == ["model.hosts"]
        system.write_text(f'model.hosts = ["llm.invalid", "127.0.0.1:{proxy.server_port}"]')
        rig("run", "--model", "m", "go")
        assert proxy.headers
