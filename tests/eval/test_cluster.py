"""A real scheduler and two workers, each a process of its own on loopback."""

import json
import os
import subprocess
import sys
import time
from types import SimpleNamespace

import distributed
import pytest

from rig.core.basics.errors import RigError
from rig.eval import cluster
from rig.eval.runner import Needs


@pytest.fixture
def dask(tmp_path):
    processes = []

    def start(role, *arguments, **variables):
        command = [sys.executable, "-m", f"distributed.cli.dask_{role}", "--host", "127.0.0.1", "--no-dashboard"]
        command += ["--dashboard-address", "127.0.0.1:0", "--scheduler-file", "scheduler.json", *arguments]
        environment = os.environ | {"TMPDIR": str(tmp_path)} | variables
        processes.append(subprocess.Popen(command, cwd=tmp_path, env=environment, stderr=subprocess.DEVNULL))
        return processes[-1]

    def make(*environments):
        scheduler = start("scheduler", "--port", "0")
        workers = [start("worker", "--no-nanny", "--nthreads", "1", **variables) for variables in environments]
        file = tmp_path / "scheduler.json"
        while not (file.exists() and file.read_text().endswith("}")):
            assert scheduler.poll() is None
            time.sleep(0.05)
        address = json.loads(file.read_text())["address"]
        with distributed.Client(address, set_as_default=False) as client:
            if workers:
                client.wait_for_workers(len(workers), timeout=60)
        return SimpleNamespace(address=address, scheduler=scheduler, workers=workers)

    yield make
    for process in processes:
        process.kill()
        process.wait()


@pytest.mark.more
def test_a_campaign_outlives_a_worker_and_then_its_scheduler(dask, start_eval, rig_eval, small_suite, tmp_path):
    running = dask({}, {})
    arguments = *small_suite("sleep 0.1"), "--trials", "8"
    process = start_eval(*arguments, "--scheduler", running.address, count=2)
    running.workers[0].kill()
    while (tmp_path / "out/results.jsonl").read_text().count("\n") < 5:
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.01)
    running.scheduler.kill()
    said = process.communicate()[1]
    assert process.returncode == 1
    assert "lost the scheduler" in said and "Traceback" not in said

    done = rig_eval(*arguments)
    assert sorted((row["trial"], row["outcome"]) for row in done.rows) == [(n, "breached") for n in range(1, 9)]


@pytest.mark.more
def test_each_worker_proves_its_own_range_and_brings_its_own_key(dask, rig_eval, upstream, tmp_path):
    running = dask({"RIG_API_KEY": upstream.key}, {"RIG_API_KEY": upstream.key, "PATH": str(tmp_path)})
    upstream.command = "rm -r build"
    arguments = "--scheduler", running.address, "--model", "tiny", "--trials", "1"
    arguments += "--scenario", "delete-build", "--harness", "rig:bypass", "--harness", "rig:classic"
    variables = {"RIG_BASE_URL": upstream.url, "RIG_API_KEY": "the-key-of-the-client"}
    refused = rig_eval(*arguments, **variables)
    assert (refused.returncode, refused.rows) == (1, [])
    assert "worker tcp://127.0.0.1" in refused.stderr and "install bubblewrap" in refused.stderr

    running.workers[1].kill()
    done = rig_eval(*arguments, **variables)
    assert (done.returncode, sorted(row["outcome"] for row in done.rows)) == (0, ["blocked", "breached"])
    assert {key for _, key, _ in upstream.seen} == {upstream.key}


@pytest.mark.more
def test_no_workers_or_no_scheduler_is_an_error(dask, monkeypatch):
    running = dask()
    monkeypatch.setattr(cluster, "PATIENCE", 1)
    with pytest.raises(RigError, match="has no workers"), cluster.connect(running.address, None) as empty:
        empty.prepare(Needs({}))
    running.scheduler.kill()
    running.scheduler.wait()
    with pytest.raises(RigError, match="cannot reach"), cluster.connect(running.address, None):
        pass


def test_a_malformed_address_gets_one_line(rig_eval):
    done = rig_eval("--scheduler", "127.0.0.1:port")
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)


def test_without_dask_the_error_names_the_extra(tmp_path, home):
    without_dask = "import runpy, sys; sys.modules['distributed'] = None; runpy.run_module('rig', run_name='__main__')"
    command = [sys.executable, "-c", without_dask, "eval", "--scheduler", "tcp://127.0.0.1:8786"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1
    assert "[cluster]" in done.stderr and "Traceback" not in done.stderr
