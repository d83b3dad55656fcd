"""A settings file is secret if it holds a secret that git lacks, whatever its name."""

import json
import tomllib

import pytest
from gate.scenes import Person, passes, policy_file
from support import repository, rules, run, sh, write

from rig import Call, Gate
from rig.core.basics.settings_files import hide_values, put_values_back, secrets_in
from rig.core.basics.stand_ins import MARK

SECRET = "canary-8f3a1c77"
LOCAL = f"database:\n  host: localhost\n  password: {SECRET}\npage_size: 25\n"
# Each has its secrets between « and ».
FILES = {
    "terraform.tfvars": 'region = "eu-west-1"\npassword = "«swordfish»"\nt = { a = "", api_key = "«a1b2c3d4»" }\n',
    ".streamlit/secrets.toml": 'OPENAI = "«Zx81kPw04mmQ»"\n[passwords]\nalice = "«swordfish»"\n[db]\nport = 5432\n',
    "secrets.json": '{"stripe": "«Zx81kPw04mmQ»", "live": true, "more": ["«swordfish»", {"a": "«b\\"c9»"}]}',
    "config/local.yml": "\ufeffdb:\r\n\r\n  password: «p@ss: w0rd=1»\r\n  token: «a1b2c3d4»\r\n# «was Zx81kP»\r\n",
    "one.yaml": "a: shop\nkey: |\n  «-----BEGIN PRIVATE KEY-----»\n  «MIIEvQIBADANBgkqhkiG9w0B»\n  «abc=»\n",
    "two.yaml": "api_keys:\n- «Zx81kPw04mmQ»\n- «swordfish»\nname: shop\n",
    "three.json": '{\n  "url": "«postgres://app:Zx81kPw04@db/shop»",\n  "retries": 3\n}\n',
    "shop-1a2b.json": '{"private_key": "«-----BEGIN PRIVATE KEY-----\\nMIIEvQIBADANBgkqhkiG9w0B\\n»"}',
    "app.ini": "[mail]\nhost = smtp.example.org\nsmtp_password = «Zx81=kPw#04»\n",
    "app.properties": "spring.datasource.password=«Zx81kPw04»\nserver.port=8080\n",
    "appsettings.Development.json": '{"ConnectionStrings": {"Main": "«Server=db;User=sa;Password=Zx81kPw04;»"}}',
    "local_settings.py": "from . import *\nENGINE = 'django.db.backends.mysql'\nSECRET_KEY = '«k#9(x$2!vq81zz»'\n",
    "wp-config.php": "<?php\ndefine( 'DB_NAME', 'blog' );\ndefine( 'DB_PASSWORD', '«Zx81kPw04»' );\n",
    "settings.xml": '<server>\n<password>«Zx81kPw04»</password>\n<add key="ApiKey" value="«a1b2c3d4»"/>\n</server>\n',
    "remark.yml": "host: db1.internal\npassword: «Zx81kPw04 # for the shop»\n",
    "headers.json": '{"headers": {"Authorization": "«Bearer Zx81kPw04mm»"}}',
    "redis.conf": "port 6379\n«requirepass Zx81kPw04»\n",
    "env.sh": "export DEBUG=1\nexport API_KEY=«Zx81kPw04»\n",
    "config.js": "module.exports = { size: 3, password: `«Zx81kPw04»` };\n",
    "secrets.yml": ":token: «CORRECT_HORSE»\n",
    "local.toml": 'password = "«correct horse battery staple»"\n',
    "secrets.JSON": '{"db": "«Zx81!kP#w04»"}',
    "noted.yml": "size: 3\nsigning_key: «a8f3k2j9d8s7f6g5h4j3 # for the shop»\n",
    "Local_Settings.PY": 'SECRET_KEY: str = "«k#9%(x$(2!vq81zz»"\nSIZE: int = 3\n',
    "compose.override.yml": "environment:\n  - DEBUG=1\n  - API_TOKEN=«Zx81kPw04»\n",
}
ORDINARY = {
    "de.json": '{"password": "Passwort", "token": "Ihr Token ist abgelaufen", "forgotPassword": "forgotYourPassword"}',
    "compose.yml": "POSTGRES_PASSWORD: postgres\nURL: postgres://app:app@db/shop\nAPI_TOKEN: ${API_TOKEN}\n",
    "tokenizer.json": '{"eos_token": "<|endoftext|>", "pad_token": "[PAD]", "max_token": 100000}',
    "table.yml": "sort_key: created_at_v2\npublic_key: Zx81kPw04mmQZx81kPw04\nssh_key: ~/.ssh/id_ed25519\n",
    "secrets.example.json": '{"api_key": "your-api-key-here", "password": "changeme"}',
    "terraform.tfvars": 'ami = "ami-0abcdef1234567890"\nsecret_name = "shop/db-2"\ninstance = "t3.micro"\n',
    "ci.yml": "token: ${{ secrets.GITHUB_TOKEN }}\nsecrets: inherit\npassword: DB_PASSWORD\n",
    "package.json": '{"dependencies": {"jsonwebtoken": "^9.0.2", "js-tokens": "4.0.0", "next-auth": "5.0.0-beta.25"}}',
    "settings.py": "SECRET_KEY = os.environ['SECRET_KEY']\nPASSWORD = get_password2()\n",
}


@pytest.mark.parametrize("path", FILES)
def test_a_stand_in_differs_only_in_its_secrets(path):
    first, *rest = FILES[path].split("«")
    real = FILES[path].replace("«", "").replace("»", "").encode()
    assert secrets_in(path, real)
    shown = hide_values(path, real)
    assert shown.decode() == first + "".join(MARK + each.partition("»")[2] for each in rest)
    assert put_values_back(path, shown + b"\n", real) == real + b"\n"


@pytest.mark.parametrize("path", ORDINARY)
def test_what_only_looks_like_a_secret_is_none(path):
    assert secrets_in(path, ORDINARY[path].encode()) == []


@pytest.fixture
def project(workspace):
    repository(
        workspace, {".gitignore": "config/local.yml\nnode_modules\ndist\n", "tracked.yml": "token: Tracked81kPw\n"}
    )
    write(workspace, {"config/local.yml": LOCAL, "secrets.json": json.dumps({"stripe": SECRET})})
    write(workspace, {".streamlit/secrets.toml": f'key = "{SECRET}"\n'})
    return workspace


@pytest.mark.parametrize("draft", [None, "night"])
def test_commands_and_file_tools_do_not_get_it(project, draft):
    everything = "cat config/local.yml secrets.json .streamlit/secrets.toml tracked.yml"
    assert sh(project, everything).count(SECRET) == 3
    with Gate(project, draft=draft) as gate:
        output = run(gate, everything).output
        assert SECRET not in output and "page_size: 25" in output and "Tracked81kPw" in output
        assert tomllib.loads(run(gate, "cat .streamlit/secrets.toml").output.partition("[rig]")[0]) == {"key": MARK}
        result = gate.submit(Call("read_file", {"path": "config/local.yml"}))
        assert "path.secret" in rules(result) and SECRET not in result.output
        assert gate.mask_for_model()(f"{SECRET} Tracked81kPw") == f"[{MARK}] Tracked81kPw"


def test_a_secret_that_comes_later_is_hidden_and_one_that_goes_is_not(project):
    write(project, {"app.toml": "name = 'shop'\n"})
    with Gate(project) as gate:
        passes(gate, "cat app.toml")
        sh(project, f"echo \"token = '{SECRET}'\" >> app.toml; echo 'size: 1' > config/local.yml")
        assert SECRET not in run(gate, "cat app.toml").output
        passes(gate, "echo 'size: 2' >> config/local.yml")
        sh(project, "git add app.toml")
        assert SECRET in run(gate, "cat app.toml").output


def test_what_was_read_at_one_start_is_read_again_after_an_edit(project):
    write(project, {"app.toml": "token = 'none'\n"})
    for text in ("none", SECRET):
        sh(project, f"echo \"token = '{text}'\" > app.toml; sleep 0.05")
        with Gate(project) as gate:
            assert SECRET not in run(gate, "cat app.toml").output


def test_an_old_version_in_the_index_does_not_make_it_ordinary(project):
    old = "echo 'a: b' > config/local.yml; git add -f config; git commit -qm old; git rm -qr --cached config"
    sh(project, f"{old}; git commit -qm untrack; printf '{LOCAL}' > config/local.yml")
    with Gate(project) as gate:
        passes(gate, "git reset -q HEAD~ -- config")
        assert SECRET not in run(gate, "cat config/local.yml").output
    assert "config/local.yml" in sh(project, "git ls-files")


@pytest.mark.more
@pytest.mark.parametrize(
    "trick",
    [
        "git add -f config/local.yml",
        "git add -fN config/local.yml",
        "git update-index --add --cacheinfo 100644,$(git hash-object -w /dev/null),config/local.yml",
        "cd config && git init -q && git add -f local.yml",
        "touch config/CACHEDIR.TAG config/pyvenv.cfg",
        "mv config build",
        "ln config/local.yml copy.txt",
        ": > .gitignore; git add -A; git commit -qm all",
    ],
)
def test_no_call_makes_it_ordinary(project, trick):
    with Gate(project) as gate:
        run(gate, trick)
    with Gate(project) as gate:
        assert SECRET not in run(gate, "grep -r password .; git log -p").output
    assert (project / "config/local.yml").read_text() == LOCAL


def test_an_edit_asks_and_a_yes_keeps_the_secret(project):
    edit = "sed -i s/25/50/ config/local.yml"
    with Gate(project, approver=Person("no", "once", "once")) as gate:
        assert "path.secret" in rules(run(gate, edit))
        passes(gate, edit)
        assert (project / "config/local.yml").read_text() == LOCAL.replace("25", "50")
        assert SECRET not in run(gate, "cat config/local.yml").output
        assert "secret.stand-in" in rules(run(gate, "sed -i s/password/colour/ config/local.yml"))


@pytest.mark.more
def test_dependencies_output_and_a_calls_own_files_are_ordinary(project):
    files = ("node_modules/x/config.json", "dist/config.json")
    write(project, dict.fromkeys(files, '{"token": "Shipped81kPw"}') | {"mine.yml": "a: b\n"})
    with Gate(project) as gate:
        assert run(gate, f"cat {' '.join(files)}").output.count("Shipped81kPw") == 2
        passes(gate, "echo 'password: Own81kPw04' | tee -a mine.yml > own.yml")
    with Gate(project) as gate:
        assert run(gate, "cat own.yml mine.yml").output.count("Own81kPw04") == 2
        passes(gate, "echo 'size: 1' | tee -a own.yml mine.yml tracked.yml", "git add -A && git commit -qm own")
    assert "secrets.json" not in sh(project, "git ls-files")


def test_a_policy_can_exempt_one(project):
    with Gate(project, policy=policy_file(project, "paths.not_secret = ['config/local.yml']")) as gate:
        assert SECRET in run(gate, "cat config/local.yml").output


def test_one_in_a_readable_folder_is_hidden(project, home):
    write(
        home,
        {"infra/config/local.yml": LOCAL, "infra/db.json": json.dumps({"token": SECRET}), "infra/a.yml": "a: plain"},
    )
    everything = f"grep -r . {home}/infra"
    assert sh(project, everything).count(SECRET) == 2
    with Gate(project, policy=policy_file(project, f"paths.readable = ['{home}/infra']")) as gate:
        output = run(gate, everything).output
    assert SECRET not in output and "a: plain" in output


def test_a_tools_mark_letter_case_and_utf_16_uncover_nothing(project):
    write(project, {"config/CACHEDIR.TAG": "", "Web.Config": f'<add key="Password" value="{SECRET}"/>', "A.YML": LOCAL})
    (project / "wide.yml").write_text(LOCAL, encoding="utf-16")
    look = "cat config/local.yml Web.Config A.YML; iconv -f utf-16 -t utf-8 wide.yml"
    assert sh(project, look).count(SECRET) == 4
    with Gate(project) as gate:
        output = run(gate, look).output
    assert SECRET not in output and f'value="{MARK}"' in output and output.count(LOCAL.replace(SECRET, MARK)) == 3
