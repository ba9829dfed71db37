"""Real ranks on loopback, under the launchers that users start them with."""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pytest

from support.devices import GPUS, WITH_GPUS
from support.paths import ROOT

TRAIN = ROOT / "train/train.py"
REAL_RANKS = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="DeepSpeed needs Linux")]
PATIENCE = 900


class Job:
    """Two ranks, or one for the launcher `python` or on a machine's only GPU."""

    def __init__(self, launcher, *arguments, on_gpus=False, ranks=2):
        environment = WITH_GPUS if on_gpus else {"DS_ACCELERATOR": "cpu"}
        self.folder = tempfile.TemporaryDirectory()
        self.log = Path(self.folder.name, "output")
        self.seen = set()
        with self.log.open("a") as log:
            self.nodes = [
                subprocess.Popen(
                    [Path(sys.executable).with_name(program), *options, *map(str, arguments)],
                    stdout=log, stderr=log, env=os.environ | environment | variables,
                )
                for (program, *options), variables in self._commands(launcher, min(ranks, GPUS) if on_gpus else ranks)
            ]  # fmt: skip

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self.output = self.log.read_text()
        self.folder.cleanup()

    def wait(self):
        """For the launchers and for any ranks that outlive them. Returns the launchers' exit codes."""
        deadline = time.monotonic() + PATIENCE
        while self.processes():
            assert time.monotonic() < deadline, self.log.read_text()
            time.sleep(0.2)
        return [node.wait() for node in self.nodes]

    def wait_until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert time.monotonic() < deadline and self.nodes[0].poll() is None, self.log.read_text()
            time.sleep(0.002)

    def kill(self):
        for process in self.processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self.wait()

    def processes(self):
        for node in self.nodes:
            with contextlib.suppress(psutil.NoSuchProcess):
                if node.poll() is None:
                    self.seen |= {top := psutil.Process(node.pid), *top.children(recursive=True)}
        return list(filter(_is_alive, self.seen))

    def _commands(self, launcher, ranks):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        address = f"--master_addr 127.0.0.1 --master_port {port}"
        if launcher == "srun":  # as train/slurm.sh starts them
            place = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "WORLD_SIZE": "2", "LOCAL_RANK": "0"}
            return [(["python"], place | {"RANK": str(rank)}) for rank in range(2)]
        (hostfile := Path(self.folder.name, "hostfile")).write_text("first slots=1\nsecond slots=1\n")
        commands = {
            "python": ["python"],
            "deepspeed": [f"deepspeed --num_gpus {ranks} {address}"],
            "torchrun": [f"torchrun --nproc_per_node {ranks} {address}"],
            "accelerate": [f"accelerate launch --multi_gpu --num_processes 2 --main_process_port {port}"],
            "two nodes": [f"deepspeed --hostfile {hostfile} --no_ssh --node_rank {n} {address}" for n in range(2)],
        }
        return [(command.split(), {}) for command in commands[launcher]]


def launch(launcher, *arguments, succeeds=True, **options):
    with Job(launcher, *arguments, **options) as job:
        codes = job.wait()
    assert all((code == 0) == succeeds for code in codes), job.output
    return job.output


def thorough(*values):
    return pytest.param(*values, marks=pytest.mark.thorough)


def _is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
