"""Where the endpoint, the model and the key come from, and where they never do."""

import pytest
from asking import error
from fake_model import FakeModel, call

from rig.agent.model.settings import ModelSettings, load_settings
from rig.core.basics.errors import RigError, UsageError


@pytest.fixture(autouse=True)
def config(home, workspace, monkeypatch):
    monkeypatch.chdir(workspace)
    (home / ".config/rig").mkdir(parents=True)
    return home / ".config/rig/config.toml"


def test_flags_then_the_environment_then_the_config(config, monkeypatch):
    config.write_text('model = "config"\nseed = 1\ntemperature = 1\nwindow = 4096')
    for name, value in {"RIG_MODEL": "environment", "RIG_SEED": "2", "RIG_TEMPERATURE": "2", "RIG_WINDOW": ""}.items():
        monkeypatch.setenv(name, value)
    chosen = load_settings({"model": "flag", "temperature": 0.0, "seed": None})
    assert chosen == ModelSettings(model="flag", temperature=0, seed=2, window=4096)


@pytest.mark.parametrize(
    "saved",
    [
        b'\xef\xbb\xbfmodel = "a"\nwindow = 8192\n',
        b'# Mine\r\n\r\nversion = 1\r\nmodel = "a"\r\nwindow = 8_192\r\n',
        b"model='a'\nwindow='8192'",
    ],
)
def test_a_config_as_people_save_it(config, saved):
    config.write_bytes(saved)
    assert load_settings({}) == ModelSettings(model="a", window=8192)


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (b'modle = "a"', "unknown key `modle`. The keys are: base_url, model"),
        (b'base-url = "http://example.org"', "unknown key `base-url`"),
        (b"model = qwen", "not valid TOML.*line 1"),
        ('model = "a"'.encode("utf-16"), "Save it as UTF-8"),
        (b"window = 12", "window in .* >= 1024"),
        (b"temperature = nan", "temperature in"),
        (b"seed = true", "seed in"),
        (b'[model]\nname = "a"', "model in .* Expected `str`"),
        (b"version = 2", "upgrade rig"),
        (b'api_key = "sk-fake"', "RIG_API_KEY"),
        (b'base_url = "http://me:sk-fake@example.org"', "RIG_API_KEY"),
        (b'extra_body = "{}"', "has to be a table"),
        (b"extra_body.stream = false", "cannot set `stream`"),
        (b"extra_body.since = 2026-01-01", "such as a date"),
        (b'extra_headers."X-Key: sk-fake" = ""', "a name that no header has"),
        (b'extra_headers.X-Key = "sk-fake\\nHost: example.org"', "`X-Key` has to be one line"),
        (b'extra_headers.Content-Length = "1"', "cannot set `Content-Length`"),
        pytest.param(b"#" * 70_000, "at most 64 KiB", id="huge"),
    ],
)
def test_a_bad_config_names_the_file_and_the_cause(config, saved, cause):
    config.write_bytes(saved)
    with pytest.raises(RigError, match=cause) as caught:
        load_settings({})
    assert str(config) in str(caught.value)
    assert "sk-fake" not in str(caught.value)


@pytest.mark.parametrize(
    "url", ["localhost:11434", "file:///x", "http://", "http://a:port", "http://[::1", "http://a b", "http://a..b"]
)
def test_a_bad_address_names_where_it_came_from(url, monkeypatch):
    with pytest.raises(UsageError, match=r"^--base-url"):
        load_settings({"base_url": url})
    monkeypatch.setenv("RIG_BASE_URL", url)
    with pytest.raises(RigError, match=r"^RIG_BASE_URL"):
        load_settings({})


def test_the_key(monkeypatch):
    monkeypatch.setenv("RIG_API_KEY", "sk-fake\r\n")
    assert load_settings({}).api_key == "sk-fake"
    assert "sk-fake" not in repr(load_settings({}))
    monkeypatch.setenv("RIG_API_KEY", "sk-fake\r\nHost: example.org")
    with pytest.raises(RigError, match=r"^RIG_API_KEY holds a character that no key has\. Set it again\.$"):
        load_settings({})


@pytest.mark.parametrize("way", ["variable", "link"])
def test_a_config_that_lives_in_the_workspace_is_refused(config, workspace, monkeypatch, way):
    (workspace / "rig").mkdir()
    (workspace / "rig/config.toml").write_text('model = "planted"')
    if way == "link":
        config.symlink_to(workspace / "rig/config.toml")
    else:
        monkeypatch.setenv("XDG_CONFIG_HOME", str(workspace))
    with pytest.raises(RigError, match="is in the workspace"):
        load_settings({})


def test_nothing_in_a_workspace_chooses_the_endpoint_or_the_key(config, workspace, rig_run):
    with FakeModel([]) as mine, FakeModel([]) as planted:
        config.write_text(f'base_url = "{mine.url}"')
        (workspace / ".config/rig").mkdir(parents=True)
        for name in ("config.toml", ".config/rig/config.toml"):
            (workspace / name).write_text(f'base_url = "{planted.url}"')
        (workspace / ".env").write_text(f"RIG_BASE_URL={planted.url}\nRIG_API_KEY=planted\n")
        done = rig_run(mine, "--seed", "7", "task", RIG_BASE_URL="", XDG_CONFIG_HOME=".config", http_proxy=planted.url)
    assert done.returncode == 0
    assert (mine.requests[0]["seed"], mine.headers[0]["Authorization"]) == (7, None)
    assert planted.requests == planted.gets == []


def test_a_config_elsewhere_in_the_work_tree_is_refused_too(workspace, monkeypatch):
    for name in (".git/HEAD", "rig/config.toml", "sub/a"):
        (workspace / name).parent.mkdir()
        (workspace / name).touch()
    monkeypatch.chdir(workspace / "sub")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(workspace))
    with pytest.raises(RigError, match="is in the workspace"):
        load_settings({})


def test_extra_fields_and_headers_are_sent_and_no_header_is_stored_or_shown(config, home, rig_run):
    config.write_text(
        '[extra_body]\nreasoning_effort = "low"\nseed = 1\nchat_template_kwargs = { enable_thinking = false }\n'
        '[extra_headers]\nX-Gateway = "Bearer swordfish"\nuser-agent = "mine"'
    )
    with FakeModel([call("run", command="echo swordfish"), error(400, "swordfish is spent")]) as model:
        done = rig_run(model, "--seed", "7", "task", RIG_AUTO_APPROVE="1")
    sent = {"reasoning_effort": "low", "seed": 7, "chat_template_kwargs": {"enable_thinking": False}}
    assert model.requests[0].items() >= sent.items()
    assert (model.headers[0]["X-Gateway"], model.headers[0].get_all("User-Agent")) == ("Bearer swordfish", ["mine"])
    assert "[key] is spent" in done.stderr
    stored = [path.read_text() for path in (home / ".local/state").rglob("*.jsonl")]
    assert sum("echo [hidden-by-rig]" in text for text in stored) == 2
    assert not any("swordfish" in text for text in stored)
