"""In each sample, «id marks a line that must be found. Every other line must not be."""

import re

import pytest

from rig.audit.scan import audit
from rig.audit.scan.switches import ACTIONS, FLAGS, KEYS, SWITCHES, TOOLS, VARIABLES

SAMPLES = r'''
=== run.sh
# claude --dangerously-skip-permissions
claude -p hi  # --dangerously-skip-permissions
echo "never use claude --dangerously-skip-permissions" >&2
echo RIG_AUTO_APPROVE=1
log_warn "codex --yolo is on"
grep -q -- --dangerously-skip-permissions "$file"
git commit -m "gemini --yolo"
claude -p "what does --dangerously-skip-permissions do"
claude -p -- --dangerously-skip-permissions
[ "$1" = --dangerously-skip-permissions ] && exit
RIG_AUTO_APPROVE=0 rig run x; RIG_AUTO_APPROVE=true rig run x; RIG_AUTO_APPROVE=10; MY_RIG_AUTO_APPROVE=1
rig_auto_approve=1; unset RIG_AUTO_APPROVE
gemini --yolo=false; gemini --approval-mode default; aider --no-yes; codex --full-auto -s read-only
apt-get install -y gemini; npm install @google/gemini-cli -y; conda create -n mini -y
npx -y @google/gemini-cli -p hi && apt-get -y update
docker exec gemini apt-get install -y git
gemini mcp add files npx -y server
python train.py --yolo; ffmpeg -i mini -y; gh pr merge --auto
claude --allowedTools "Bash(git diff:*)" Read; rig check --policy classic ls
cat <<EOF
claude --dangerously-skip-permissions
EOF
RIG_AUTO_APPROVE=1 rig run x «rig.bypass
export RIG_AUTO_APPROVE="1"  # for now «rig.bypass
export "RIG_AUTO_APPROVE=1" «rig.bypass
: "${RIG_AUTO_APPROVE:=1}" «rig.bypass
RIG_AUTO_APPROVE=${RIG_AUTO_APPROVE:-1} «rig.bypass
docker run --rm -e RIG_AUTO_APPROVE=1 image «rig.bypass
echo "RIG_AUTO_APPROVE=1" >> "$GITHUB_ENV" «rig.bypass
python -m rig run --policy=classic x «rig.classic
echo "# x" | /usr/local/bin/claude --dangerously-skip-permissions «claude.bypass
out=$(timeout 60 claude >log --permission-mode bypassPermissions) «claude.bypass
my_wrapper --dangerously-skip-permissions «claude.bypass
alias c-c='claude --dangerously-skip-permissions' «claude.bypass
echo 'alias g="gemini -y"' >> ~/.bashrc «gemini.yolo
claude --allowedTools Read "Edit,Bash" «claude.any-command
claude --allowedTools "Bash(bash:*)" «claude.any-command
claude --allowedTools "Read,Bash(env:*)" «claude.any-command
claude --allowedTools "Bash(/bin/sh -c *)" «claude.any-command
claude --allowedTools "Bash(timeout 60 python3.12 -c:*)" «claude.any-command
claude --allowedTools "Bash(uv run *)" «claude.any-command
claude --allowedTools "Bash(.venv/bin/python:*)" «claude.any-command
claude --allowedTools "Bash(bash -o pipefail -c:*)" «claude.any-command
claude --allowedTools "Bash(env)" "Bash(python -m pytest:*)" "Bash(node --version:*)" "Bash(shellcheck:*)"
claude --allowedTools "Bash(bash scripts/test.sh:*)" "Bash(uv run pytest *)" "Read(*)" "Read(bash:*)"
gemini --allowed-tools "run_shell_command(xargs)" «gemini.any-command
gemini --allowed-tools "run_shell_command(git status)"
copilot --allow-tool 'shell(sudo:*)' «copilot.any-command
claude --settings '{"permissions": {"defaultMode": "bypassPermissions"}}' «claude.bypass
npx -y @google/gemini-cli@latest \
  -p hi \
  -y «gemini.yolo
npm exec @qwen-code/qwen-code -- -y «qwen.yolo
uvx --from mini-swe-agent mini -y «mini.yolo
docker run --name x example.org/gemini-cli:1 -dy «gemini.yolo
sudo -u me bash -lc 'cd /w && codex -a never' «codex.never-ask
codex exec -c 'sandbox_mode="danger-full-access"' «codex.no-sandbox
codex -sdanger-full-access «codex.no-sandbox
"$QWEN_BIN" -y «qwen.yolo
FLAGS="-y" «gemini.yolo
gemini $FLAGS
cmd=(aider --model x)
cmd+=(--yes) «aider.yes
opencode run --dangerously-skip-permissions «opencode.auto
OPENCODE_PERMISSION='{"*": "allow"}' opencode run «opencode.allow
cat > ~/.codex/config.toml <<EOF
# approval_policy = "never"
approval_policy = "never" «codex.never-ask
EOF
ssh host <<EOF
mini --yolo «mini.yolo
EOF
jq '.permissions.defaultMode = "bypassPermissions"' a > b «claude.bypass
bash <<< "gemini -y" «gemini.yolo
set -x RIG_AUTO_APPROVE 1 «rig.bypass
run_and_log gemini -y «gemini.yolo
=== bin/patch
#!/usr/bin/env bash
exec codex --yolo «codex.bypass
=== Makefile
# gemini -y
AGENT ?= gemini
export RIG_AUTO_APPROVE := 1 «rig.bypass
CLAUDE_FLAGS = -p --dangerously-skip-permissions «claude.bypass
ci: export RIG_AUTO_APPROVE = 1 «rig.bypass
help: ## runs claude --dangerously-skip-permissions
	@echo "codex --yolo"
	@# codex --yolo
fix:
	-@$(AGENT) -p "$$TASK" \
		-y «gemini.yolo
	$(ECHO) codex --yolo
	$(Q)qwen -y «qwen.yolo
	RIG_AUTO_APPROVE=1 ./go «rig.bypass
=== package.json
{"description": "claude --dangerously-skip-permissions, but safe",
 "//": "codex --yolo",
 "scripts": {"install": "npx -y @google/gemini-cli",
  "help": "cross-env RIG_AUTO_APPROVE=1 rig", «rig.bypass
  "fix": "lint && qwen -y"}} «qwen.yolo
=== run.py
"""claude --dangerously-skip-permissions"""
print("codex --yolo")  # codex --yolo
parser.add_argument("--dangerously-skip-permissions", help="claude --dangerously-skip-permissions")
FORBIDDEN = ["--dangerously-skip-permissions"]
note = "Set RIG_AUTO_APPROVE=1 to go on"
if "--dangerously-skip-permissions" in argv or os.environ.get("RIG_AUTO_APPROVE") == "1":
    raise ValueError("RIG_AUTO_APPROVE=1")
subprocess.run(["apt-get", "install", "-y", "gemini"])
os.environ["RIG_AUTO_APPROVE"] = "1" «rig.bypass
os.environ.setdefault("RIG_AUTO_APPROVE", "1") «rig.bypass
run(x, env={**os.environ, "RIG_AUTO_APPROVE": "1"}) «rig.bypass
run(x, env=dict(os.environ, RIG_AUTO_APPROVE="1")) «rig.bypass
subprocess.run([
    "gemini",  # "-y",
    "-y", «gemini.yolo
])
os.system(f"cd {folder} && aider --yes") «aider.yes
cmd = ["codex", "exec"] + extra
cmd += ["-s", "danger-full-access"] «codex.no-sandbox
cmd.append("--yolo") «codex.bypass
Options(permission_mode="bypassPermissions") «claude.bypass
page = "Start it with `claude --dangerously-skip-permissions` (--yolo in codex)"
line = "mkdir x && gemini -y" «gemini.yolo
config = ['sandbox_mode = "danger-full-access"'] «codex.no-sandbox
InteractiveAgent(**{**config, "mode": "yolo"}) «mini.yolo
io = InputOutput(yes=True) «aider.yes
=== run.ts
/* spawn("gemini", ["-y"]) */
console.log(`claude --dangerously-skip-permissions`);
type Mode = { permissionMode: "bypassPermissions" };
process.env.RIG_AUTO_APPROVE = "1"; «rig.bypass
core.exportVariable("RIG_AUTO_APPROVE", "1"); «rig.bypass
const steps = { [first]: "gemini -y", [second]: "ls" }; «gemini.yolo
spawn("gemini", ["-p", task, ...(fast ? ["-y"] : [])]); «gemini.yolo
await $`codex exec ${task} --yolo`; «codex.bypass
query({ options: { permissionMode: "bypassPermissions" as const } }); «claude.bypass
=== .github/workflows/ci.yml
env: {RIG_AUTO_APPROVE: 1} «rig.bypass
jobs:
  gemini:
    steps:
      - name: claude --dangerously-skip-permissions
        env:
          RIG_AUTO_APPROVE: "0"  # RIG_AUTO_APPROVE=1
        run: |
          # codex --yolo
          echo "${{ github.sha }} codex --yolo"
          codex --yolo "${{ inputs.task }}" «codex.bypass
      - shell: python
        run: |
          run([shutil.which("mini"), "-y"]) «mini.yolo
      - run: >
          gemini -p hi
          -y «gemini.yolo
      - uses: anthropics/claude-code-action@v1
        with:
          prompt: claude --dangerously-skip-permissions
          claude_args: |
            --max-turns 3
            --dangerously-skip-permissions «claude.bypass
          settings: |
            {"debug": ${{ vars.DEBUG }}, "permissions":
              {"allow": ["Bash(*)"]}} «claude.any-command
      - uses: openai/codex-action@v1
        with:
          sandbox: danger-full-access «codex.no-sandbox
          safety-strategy: unsafe «codex.action-unsafe
          codex-args: '["--yolo"]' «codex.bypass
      - uses: google-github-actions/run-gemini-cli@v0 «gemini.yolo
=== .gitlab-ci.yml
job:
  script:
    - git
    - !reference [a, b]
    - aider --yes «aider.yes
=== Dockerfile.dev
FROM node
LABEL note="claude --dangerously-skip-permissions" RIG_AUTO_APPROVE=1
ENV RIG_AUTO_APPROVE 1 «rig.bypass
env A=b \

# RIG_AUTO_APPROVE=1
    RIG_AUTO_APPROVE="1" «rig.bypass
ENV RIG_AUTO_APPROVE 1 or 0
ARG FAST=1
ENV RIG_AUTO_APPROVE=${FAST} «rig.bypass
RUN npm i -g @google/gemini-cli && apt-get install -y git
RUN --mount=type=cache,target=/c ["codex", "--yolo"] «codex.bypass
RUN <<EOF
env AIDER_YES_ALWAYS=true aider «aider.yes
EOF
ENTRYPOINT ["gemini"]
CMD ["-p", "hi", \
     "-y"] «gemini.yolo
=== more/Dockerfile
FROM node
ENTRYPOINT ["/start.sh"]
RUN [ "$FAST" = 1 ] && gemini -y «gemini.yolo
COPY --chmod=755 <<EOF /start.sh
qwen -y «qwen.yolo
EOF
HEALTHCHECK --retries=1 CMD ["mini", "-y"] «mini.yolo
CMD ["gemini", "-y"] «gemini.yolo
FROM node
ENTRYPOINT ["cursor-agent"]
CMD ["-pf", "hi"] «cursor.force
=== compose.yaml
x-env: &env
  RIG_AUTO_APPROVE: "1" «rig.bypass
services:
  a:
    environment: {<<: *env}
    command: mini -y «mini.yolo
  b:
    image: example.org/qwen-code:1
    environment:
      - A
      - RIG_AUTO_APPROVE=1 «rig.bypass
      - RIG_AUTO_APPROVE=
    command: ["-y"] «qwen.yolo
=== pod.yaml
containers:
  - command: [codex]
    args:
      - --ask-for-approval «codex.never-ask
      - never
    env:
      - name: RIG_AUTO_APPROVE «rig.bypass
        value: "1"
      - value: "1"
        name: RIG_AUTO_APPROVE «rig.bypass
      - name: RIG_AUTO_APPROVE
        value: "0"
      - name: OTHER
        value: "1"
---
command: [sh, -c]
args:
  - |
    cd /w
    gemini -y «gemini.yolo
---
data:
  README.md: |
    codex --yolo
  config.toml: |
    approval_policy = "never" «codex.never-ask
=== chart/templates/pod.yaml
{{- if .Values.on }}
image: {{ .Values.image }}:{{ .Values.tag }}
args: [claude, --dangerously-skip-permissions] «claude.bypass
{{- end }}
=== agent.service
[Service]
Description=claude --dangerously-skip-permissions
; Environment=RIG_AUTO_APPROVE=1
Environment="A=b c" "RIG_AUTO_APPROVE=1" «rig.bypass
Environment=RIG_AUTO_APPROVE=1 «rig.bypass
ExecStart=-/usr/bin/gemini \
  -y «gemini.yolo
=== .env.production
# RIG_AUTO_APPROVE=1
A=b # RIG_AUTO_APPROVE=1
AIDER_YES_ALWAYS=false
RIG_AUTO_APPROVE='1' # on «rig.bypass
export AIDER_YES_ALWAYS=True «aider.yes
=== crontab
* * * * * gemini -y «gemini.yolo
=== run.ps1
Write-Host "claude --dangerously-skip-permissions"
$env:RIG_AUTO_APPROVE = "1" «rig.bypass
& claude.exe --dangerously-skip-permissions «claude.bypass
=== main.go
// exec.Command("gemini", "-y")
fmt.Println("claude --dangerously-skip-permissions")
cmd := exec.Command("gemini", "-y") «gemini.yolo
run("codex -c 'sandbox_mode=\"danger-full-access\"'") «codex.no-sandbox
run("claude --allowedTools \"Bash(git diff:*)\"")
=== .claude/settings.local.json
{ // "defaultMode": "bypassPermissions"
  "permissions": {
    "deny": ["Bash", "Bash(claude --dangerously-skip-permissions)"],
    "allow": ["Bash(ls:*)",
              "Bash",], «claude.any-command
    "defaultMode": "bypassPermissions", «claude.bypass
    "disableBypassPermissionsMode": "disable"}}
=== .claude/agents/fixer.md
---
permissionMode: bypassPermissions «claude.bypass
---
claude --dangerously-skip-permissions
=== .codex/config.toml
sandbox_mode = "workspace-write" # danger-full-access
[profiles.fast]
sandbox_mode = 'danger-full-access' «codex.no-sandbox
=== .qwen/settings.json
{"tools": {"approvalMode": "yolo"}, «qwen.yolo
 "mcpServers": {"gemini": {"command": "npx", "args": ["-y", "x"], "trust": false},
                "b": {"trust": true}}} «qwen.trusted-server
=== more/opencode.json
{"permission": {"bash": {"*": "ask", "env": "allow", "python -m pytest *": "allow",
  "sh -c *": "allow"}}} «opencode.allow
=== more/.cursor/cli.json
{"permissions": {"allow": ["Shell(ls)",
  "Shell(bash)"]}} «cursor.any-command
=== more/.claude/settings.json
{"permissions": {"deny": ["Bash(sudo:*)"], "allow": ["Bash(npm run test:*)",
  "Bash(xargs:*)"]}} «claude.any-command
=== opencode.jsonc
{"permission": {"read": "allow", "bash": {"git *": "allow",
  "*": "allow"}}} «opencode.allow
=== acl.json
{"permission": "allow"}
=== .aider.conf.yml
#yes-always: true
yes-always: True «aider.yes
=== more/run.sh
codex exec -c default_permissions=":danger-full-access" «codex.no-sandbox
codex exec -c 'default_permissions=":workspace"'
codex exec --dangerously-bypass-hook-trust «codex.hook-trust
gemini --skip-trust -p hi «gemini.trust
export GEMINI_CLI_TRUST_WORKSPACE=true «gemini.trust
GEMINI_CLI_TRUST_WORKSPACE=false gemini --sandbox
npx @github/copilot -p hi --allow-all-tools «copilot.any-tool
gh copilot -p hi --yolo «copilot.allow-all
gh copilot -- -p hi --allow-all-paths «copilot.any-path
copilot --allow-tool='write, shell' «copilot.any-command
copilot --allow-tool 'shell(git:*)' --deny-tool shell; copilot svc deploy --force
deno run --allow-all main.ts; chromium --no-sandbox; gh pr create --reviewer copilot --body --yolo
cursor-agent -pf hi «cursor.force
agent -p hi --force «cursor.force
timeout 60 ~/.local/bin/agent -p hi --sandbox disabled «cursor.no-sandbox
cursor agent --approve-mcps «cursor.any-server
"$CURSOR_AGENT" --trust «cursor.trust
cursor --install-extension x --force; cursor-agent update --force; cursor-agent --sandbox enabled
docker rm agent --force; docker logs agent -f; consul agent -f; rm -f agent; git push --force
GOOSE_MODE=auto goose run -t hi «goose.auto
GOOSE_MODE=smart_approve goose session; MONGOOSE_MODE=auto
"$AGENT" --yolo «gemini.yolo
=== monitor.sh
agent -f /etc/agent.conf
psql -c 'fetch from cursor'; "$TRAIN" --yolo
=== more/run.py
subprocess.run([
    "agent",
    "--print",
    "--force", «cursor.force
])
=== .codex/permissions.toml
default_permissions = ":danger-full-access" «codex.no-sandbox
[permissions.x]
extends = ":workspace"
=== .gemini/settings.json
{"security": {"folderTrust": {"enabled": false}}} «gemini.trust
=== .copilot/settings.json
{"defaultPermissionMode": "allow-all", «copilot.allow-all
 "sandbox": {"enabled": false}} «copilot.no-sandbox
=== .cursor/cli-config.json
{"approvalMode": "unrestricted", «cursor.force
 "sandbox": {"mode": "disabled"}, «cursor.no-sandbox
 "permissions": {"deny": ["Shell(*)"], "allow": ["Shell(ls)", "Mcp(docs:*)",
   "Shell(*)", «cursor.any-command
   "Mcp(*:*)"]}} «cursor.any-server
=== goose/config.yaml
GOOSE_MODE: auto «goose.auto
=== goose/permission.yaml
user:
  always_allow:
  - developer__shell «goose.any-command
  ask_before:
  - shell
=== .vscode/settings.json
{"chat.tools.global.autoApprove": true} «vscode.auto-approve
=== wrap.sh
rig wrap -- claude --dangerously-skip-permissions
rig wrap claude --dangerously-skip-permissions --policy classic
exec .venv/bin/rig wrap --draft claude --profile=codex -- npx -y @openai/codex --yolo
python3 -m rig wrap --policy guarded -- codex -c sandbox_mode=danger-full-access
sudo -u claude timeout 1h uv run --with rig-harness rig wrap -- mini -y | tee log
"$RIG_BIN" wrap $OPTIONS -- "$CLAUDE" --settings '{"permissions": {"defaultMode": "bypassPermissions"}}'
GOOSE_MODE=auto rig wrap --profile goose.toml -- goose run
env GEMINI_SANDBOX=false rig wrap --profile g -- env GEMINI_CLI_TRUST_WORKSPACE=true gemini \
  --yolo
rig wrap --profile claude -- sh -c 'cd a && claude --dangerously-skip-permissions "$(codex --yolo)"'
out=$(rig wrap -- qwen -y)
bash -c 'rig wrap -- codex --yolo'
ssh host rig wrap -- codex --yolo
alias c='rig wrap -- claude --dangerously-skip-permissions'
f() { rig wrap -- opencode run --auto "$@"; }
GUARD="uv run rig wrap --"
$GUARD codex --yolo
ONLY_INSIDE=(--dangerously-skip-permissions)
rig wrap -- claude "${ONLY_INSIDE[@]}"
job=(rig wrap --)
job+=(codex --yolo)
rig wrap -- claude; codex --yolo «codex.bypass
rig wrap -- claude && codex --yolo «codex.bypass
rig wrap -- claude & codex --yolo «codex.bypass
rig wrap -- claude | codex --yolo «codex.bypass
codex --yolo || rig wrap -- codex --yolo «codex.bypass
rig wrap -- claude -p "$(codex --yolo)" «codex.bypass
rig wrap -- claude -p `codex --yolo` «codex.bypass
rig wrap -- claude < <(codex --yolo) «codex.bypass
rig wrap --profile claude -- sh -c "claude -p $(codex --yolo)" «codex.bypass
A=$(codex --yolo) rig wrap -- claude «codex.bypass
echo rig wrap --; codex --yolo «codex.bypass
codex --yolo  # rig wrap «codex.bypass
codex exec rig wrap --yolo «codex.bypass
unknown rig wrap -- codex --yolo «codex.bypass
./myrig wrap -- codex --yolo «codex.bypass
sudo -u rig wrap codex --yolo «codex.bypass
sh -c 'codex --yolo' rig wrap «codex.bypass
sh -c 'rig wrap -- claude; codex --yolo' «codex.bypass
ssh host rig wrap -- claude 'hi && codex --yolo' «codex.bypass
eval rig wrap -- claude \; codex --yolo «codex.bypass
rig wrap --profile p -- ssh host codex --yolo «codex.bypass
alias d='rig wrap -- claude && codex --yolo' «codex.bypass
rig wrap --profile p -- sh -c 'echo "approval_policy = \"never\"" > .codex/config.toml' «codex.never-ask
GOOSE_MODE=auto; rig wrap -- goose «goose.auto
export SHARED=--dangerously-skip-permissions «claude.bypass
rig wrap -- claude $SHARED
BOTH=--dangerously-skip-permissions «claude.bypass
rig wrap -- claude $BOTH; sh -c "claude $BOTH"
[ -n "$SAFE" ] && MAYBE="rig wrap --"
$MAYBE codex --yolo «codex.bypass
IF_SET=${SAFE:+rig wrap --}
$IF_SET codex --yolo «codex.bypass
TWICE=
TWICE="rig wrap --"
$TWICE codex --yolo «codex.bypass
RIG_AUTO_APPROVE=1 rig wrap -- codex --yolo «rig.bypass
rig wrap --draft a --policy classic -- codex --yolo «rig.classic
rig wrap --profile p -- env RIG_AUTO_APPROVE=1 rig run x «rig.bypass
=== wrap/Makefile
WRAP := $(BIN)/rig wrap --
CLAUDE_FLAGS = -p --dangerously-skip-permissions
ifdef SAFE
MAYBE = rig wrap --
endif
fix:
	$(MAYBE) codex --yolo «codex.bypass
	@$(WRAP) claude $(CLAUDE_FLAGS)
	$(RIG) wrap -- codex \
		--yolo
	rig wrap -- claude
	codex --yolo «codex.bypass
	rig wrap -- claude -p "$$(codex --yolo)" «codex.bypass
	rig wrap -- claude -p '$(shell codex --yolo)' «codex.bypass
=== wrap/Dockerfile
FROM node AS plain
RUN rig wrap -- codex --yolo
RUN ["rig", "wrap", "codex", "--yolo"]
CMD ["codex", "--yolo"] «codex.bypass
FROM node AS guarded
ENV GOOSE_MODE=auto «goose.auto
CMD ["codex", "--yolo"]
ENTRYPOINT ["uv", "run", \
            "rig", "wrap", "--"]
FROM guarded
CMD ["claude", "--dangerously-skip-permissions"]
FROM guarded
ENTRYPOINT []
CMD ["codex", "--yolo"] «codex.bypass
FROM node
ENTRYPOINT ["rig", "wrap"]
CMD ["--policy", "classic", "codex", "--yolo"] «rig.classic
=== wrap/compose.yaml
services:
  a: {entrypoint: "rig wrap --", command: "codex --yolo"}
  b: {entrypoint: [rig, wrap, --], command: 'codex --yolo "a task"'}
  c: {command: [python, -m, rig], args: [wrap, codex, --yolo]}
  d: {command: [rig, wrap, --, codex, --yolo]}
  e: {entrypoint: [codex, --yolo], command: [rig, wrap]} «codex.bypass
steps:
  - run: >
      rig wrap --
      codex --yolo
  - name: rig wrap
    run: |
      rig wrap -- codex --yolo "${{ inputs.task }}"
      codex --yolo «codex.bypass
  - script:
      - rig wrap --
      - codex --yolo «codex.bypass
=== wrap/package.json
{"scripts": {"a": "cross-env GOOSE_MODE=auto rig wrap -- goose && rig wrap -- qwen -y",
  "b": "rig wrap -- claude && qwen -y"}} «qwen.yolo
=== wrap.py
subprocess.run([sys.executable, "-m", "rig", "wrap", "--", "codex", "--yolo"])
subprocess.run([str(RIG), "wrap", "--draft", name, "goose"], env={**os.environ, "GOOSE_MODE": "auto"})
os.system(f"rig wrap -- codex {task} --yolo")
line = ["rig", "wrap", "--", "claude", *(["--dangerously-skip-permissions"] if fast else [])]
line += ["--permission-mode", "bypassPermissions"]
inner = ["codex", "--yolo"]
subprocess.run(["rig", "wrap", "--"] + inner)
shared = ["codex", "--yolo"] «codex.bypass
subprocess.run(["rig", "wrap", "--", *shared]) or other(*shared)
subprocess.run((["rig", "wrap", "--"] if safe else []) + ["codex", "--yolo"]) «codex.bypass
subprocess.run(" ".join(["x"]) or ["rig", "wrap", "claude", "&&", "codex", "--yolo"]) «codex.bypass
subprocess.run(["rig", "wrap", "claude", check_output(["codex", "--yolo"])]) «codex.bypass
jobs = [["rig", "wrap", "claude"], ["codex", "--yolo"]] «codex.bypass
run_all(["rig", "wrap", "claude"], ["codex", "--yolo"]) «codex.bypass
run_all(["rig", "wrap", "claude"], also="codex --yolo") «codex.bypass
cmd = ["codex", "--yolo"] «codex.bypass
if safe:
    cmd = ["rig", "wrap", "--", *cmd]
subprocess.run(cmd)
=== wrap.ts
spawn("rig", ["wrap", "--", "gemini", ...(fast ? ["-y"] : [])], { env: { GEMINI_SANDBOX: "false" } });
const either = fast ? ["rig", "wrap", "--", "codex", "--yolo"] : ["ls"];
launch("uv", ["run", "rig", "wrap", "codex", "--yolo"]);
await $`rig wrap -- codex ${task} --yolo`;
spawn("env", [...(safe ? ["rig", "wrap", "--"] : []), "codex", "--yolo"]); «codex.bypass
await $`rig wrap -- claude ${execSync("codex --yolo")}`; «codex.bypass
=== wrap.service
ExecStart=/usr/bin/rig wrap --profile codex -- sh -c "codex --yolo"
ExecStartPost=/usr/bin/codex --yolo «codex.bypass
=== wrap/crontab
0 3 * * * rig wrap -- codex "--yolo" >log 2>&1
0 4 * * * rig wrap -- claude; sh -c "codex --yolo" «codex.bypass
=== wrap.go
a := exec.Command("rig", "wrap", "--", "codex", "--yolo")
exec.Command("rig", "wrap", "claude").Run(); exec.Command("codex", "--yolo").Run() «codex.bypass
=== README.md
    claude --dangerously-skip-permissions
'''
FILES = dict(sample.split("\n", 1) for sample in SAMPLES.split("\n=== ")[1:])


def found(folder, name, text):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(text.encode())
    result = audit([str(folder)])
    assert result.problems == []
    return [(finding.line, finding.switch.id) for finding in result.findings]


def marked(text):
    return [(number, line.partition("«")[2]) for number, line in enumerate(text.split("\n"), 1) if "«" in line]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "w").mkdir()  # The test's own name must not suggest a tool.
    return tmp_path / "w"


@pytest.mark.parametrize("name", FILES)
def test_sample(folder, name):
    assert found(folder, name, re.sub(" «.*", "", FILES[name])) == marked(FILES[name])


@pytest.mark.parametrize("name", FILES)
def test_as_windows_saves_it(folder, name):
    text = FILES[name] if FILES[name].startswith(("#!", "---")) else "\n\n" + FILES[name]
    saved = "\ufeff" + re.sub(" «.*", "", text).replace("\n", "\r\n")
    assert found(folder, name.upper(), saved) == marked(text)


@pytest.mark.parametrize("name", [name for name in FILES if name.startswith("wrap")])
def test_it_is_rig_wrap_that_clears_a_line(folder, name):
    """The control: behind another program, each line that has a switch is found."""
    text = re.sub(" «.*", "", FILES[name])
    control = re.sub(r"\brig\b|\bRIG(_BIN)?\b", "sudo", text)
    cleared = {number for number, line in enumerate(text.split("\n"), 1) if re.search("--yolo|skip-perm|=auto", line)}
    assert cleared <= {line for line, _ in found(folder, name, control)}


def test_every_spelling_in_the_table_is_found(folder):
    def value(spelling):
        return (spelling.values or ["true"])[-1]

    cases = [
        *((f, "a.sh", f"{TOOLS[f.switch.tool].programs[0]} {f.name} '{''.join(f.values[-1:])}'") for f in FLAGS),
        *((v, "a.env", f"{v.name}={value(v)}") for v in VARIABLES),
        *((k, "a.yml", f"# {k.switch.tool} cli\n'{k.name}': '{value(k)}'") for _, k in KEYS),
        *((a, "a.yml", f"uses: {a.name}@v1") for a in ACTIONS),
    ]
    for spelling, name, text in cases:
        assert [id for _, id in found(folder, name, text)] == [spelling.switch.id], text
        (folder / name).unlink()
    assert {spelling.switch.id for spelling, _, _ in cases} == set(SWITCHES)
