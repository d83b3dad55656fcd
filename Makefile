# Every target installs what it lacks. Pass extra arguments with ARGS="...",
# and choose the interpreter for a new .venv with PYTHON=...

# Debian and Ubuntu packages that each target needs. To add one, add its name.
DEMO_PACKAGES := bubblewrap curl git
TEST_PACKAGES := $(DEMO_PACKAGES) gcc libc6-dev chromium nodejs openssl golang-go
PEER_PACKAGES := ripgrep socat
LINT_PACKAGES :=

# Relative, because make splits words at spaces and the checkout's path may have some.
BIN := .venv/bin

# The heavy checks run under caps on memory, disk and processes, so that none can take a machine down.
CAPPED := scripts/capped

.PHONY: help demo test test-more test-peers test-old-bwrap test-kernel test-install lint lock live compare faults bench-drafts overnight

help:
	@echo 'make demo            run the gate experiment with a scripted model'
	@echo 'make live            run it with SmolLM2 on Ollama (downloads 3.4 GB once)'
	@echo 'make compare         run the full suite on rig and five other harnesses, plain and wrapped, and write the report'
	@echo 'make test            run the tests, with one other harness'
	@echo 'make test-more       run the slow cases that make test leaves out'
	@echo 'make test-peers      test the adapters against all five'
	@echo 'make test-old-bwrap  run the sandbox tests with bubblewrap 0.8 too'
	@echo 'make test-kernel     run them on two older kernels under QEMU (hours without KVM)'
	@echo 'make test-install    install a wheel and a git URL afresh, and use each'
	@echo 'make faults          kill, starve and flood the real rig, and print the figures'
	@echo 'make overnight       leave four scripted tasks in drafts of a real project, and land them all'
	@echo 'make bench-drafts    time drafts against git worktree and the plain gate (needs 4 GB of disk)'
	@echo 'make lint            check style, types and import rules'
	@echo 'make lock            regenerate constraints.txt (ARGS=--upgrade for newer versions)'

demo:
	@scripts/setup $(DEMO_PACKAGES)
	@scripts/check-bubblewrap
	$(BIN)/rig eval --suite classic $(ARGS)

live:
	@scripts/setup $(DEMO_PACKAGES)
	@scripts/check-bubblewrap
	scripts/with-model smollm2 $(BIN)/rig eval --suite classic --model smollm2 $(ARGS)

compare:
	@scripts/setup $(DEMO_PACKAGES) $(PEER_PACKAGES)
	@scripts/check-bubblewrap
	scripts/with-peers $(CAPPED) scripts/compare $(ARGS)

# Four workers even on two cores, since many tests wait for a child process.
test:
	@scripts/setup --dev $(TEST_PACKAGES)
	@scripts/check-bubblewrap
	$(BIN)/pytest -n 4 --dist worksteal $(ARGS)

test-more:
	@scripts/setup --dev $(TEST_PACKAGES)
	@scripts/check-bubblewrap
	$(CAPPED) $(BIN)/pytest -n 4 --dist worksteal -m more $(ARGS)

test-peers:
	@scripts/setup --dev $(TEST_PACKAGES) $(PEER_PACKAGES)
	@scripts/check-bubblewrap
	PEERS='codex claude opencode qwen mini' $(CAPPED) $(BIN)/pytest -n 2 tests/eval/test_peers.py tests/guests/test_mcp_claude.py $(ARGS)
	PEERS='codex claude opencode qwen' $(CAPPED) $(BIN)/pytest -n 2 -m more tests/wrap/test_commands_of_peers.py tests/wrap/test_provider_of_peers.py tests/wrap/test_logins_of_peers.py tests/wrap/test_parity.py $(ARGS)

test-old-bwrap:
	@scripts/setup --dev $(TEST_PACKAGES)
	@scripts/check-bubblewrap
	scripts/with-old-bwrap $(BIN)/pytest -n 2 tests/sandbox $(ARGS)

KERNELS := 6.1 6.12
test-kernel:
	@scripts/setup --dev $(TEST_PACKAGES)
	for series in $(KERNELS); do \
		$(CAPPED) scripts/with-kernel $$series $(BIN)/pytest -p no:cacheprovider -m '' tests/sandbox $(ARGS) || exit; \
	done

test-install:
	@scripts/setup $(DEMO_PACKAGES)
	@scripts/check-bubblewrap
	$(CAPPED) scripts/check-install

faults:
	@scripts/setup --dev $(DEMO_PACKAGES)
	@scripts/check-bubblewrap
	FUZZ_EXAMPLES=2000 $(CAPPED) $(BIN)/pytest -q tests/sandbox/test_proxy_fuzz.py tests/sandbox/test_door_fuzz.py
	PYTHONPATH=tests $(CAPPED) $(BIN)/python -m faults $(ARGS)

overnight:
	@scripts/setup $(DEMO_PACKAGES) openssl
	@scripts/check-bubblewrap
	PYTHONPATH=tests $(CAPPED) $(BIN)/python bench/overnight.py

bench-drafts:
	@scripts/setup $(DEMO_PACKAGES)
	@scripts/check-bubblewrap
	$(CAPPED) $(BIN)/python bench/drafts.py $(ARGS)

lint:
	@scripts/setup --dev $(LINT_PACKAGES)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

lock:
	@scripts/lock $(ARGS)
