"""A sweep through a real one-node Slurm, which the test starts on loopback."""

import getpass
import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from harness.core.run_folder import RunFolder
from tests.helpers import HARNESS, assert_refused, harness

STUDY = """
methods = ["sft", "sft+sft"]
steps = 12
eval = { tasks = 2, samples = 1, curve_points = 0 }
agent = { max_turns = 8 }
sft = { demonstrations_per_step = 16 }
slurm = { minutes = 30, cpus = 1, setup = ["export OMP_NUM_THREADS=1"] }

[[when]]
match = { method = "sft+sft" }
steps = 13
stage_shares = [12, 1]
"""
CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge.socket,cred_expire=10
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
MpiDefault=none
KillWait=5
NodeName={host} NodeAddr=127.0.0.1 CPUs=2
PartitionName=main Nodes=ALL Default=YES
"""


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def output(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture
def slurm(monkeypatch):
    if os.geteuid() or not all(map(shutil.which, ["munged", "slurmctld", "slurmd", "sbatch"])):
        pytest.skip("needs root, and Debian's munge, slurmctld, slurmd and slurm-client")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder.chmod(0o755)
        (folder / "spool").mkdir()
        (folder / "munge.key").write_bytes(os.urandom(128))
        (folder / "munge.key").chmod(0o600)
        names = {"host": socket.gethostname().partition(".")[0], "user": getpass.getuser()}
        text = CONFIGURATION.format(folder=folder, ports=[free_port(), free_port()], **names)
        (folder / "slurm.conf").write_text(text)
        monkeypatch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        for command in (
            ["munged", "--foreground", f"--socket={folder}/munge.socket", *files],
            ["slurmctld", "-D"],
            ["slurmd", "-D"],
        ):
            stack.callback(stack.enter_context(subprocess.Popen(command)).terminate)
            wait_until((folder / "munge.socket").exists, 10)
        stack.callback(output, "scancel", "--signal=KILL", "--full", f"--user={names['user']}")
        wait_until(lambda: "idle\n" in output("sinfo", "--noheader", "--format=%t"), 30)
        yield


@pytest.mark.slow
def test_a_preempted_job_is_requeued_and_resumes(slurm, tmp_path):
    (tmp_path / "study.toml").write_text(STUDY)
    first, second = (
        RunFolder(tmp_path / f"out/runs/{name}-alfworld_lite-seed0") for name in ("sft", "sft+sft")
    )
    command = [HARNESS, "sweep", "study.toml", "--out", "out"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as sweep:
        jobs = [sweep.stderr.readline().split()[-1] for _ in range(2)]
        sweep.kill()  # as when a login ends
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as sweep:
        try:
            assert [sweep.stderr.readline().split()[-1] for _ in range(2)] == jobs
            wait_until(lambda: any(first.checkpoints.glob("step-*")))
            for signal in ("TERM", "USR2"):  # what a pre-emption sends
                subprocess.run(["scancel", f"--signal={signal}", jobs[0]], check=True)
            wait_until(lambda: "Restarts=1" in output("scontrol", "show", "job", jobs[0]))
            before = first.read_metrics()
            assert sweep.wait(timeout=400) == 0, sweep.stderr.read()
        finally:
            sweep.kill()

    assert 1 < len(before) < 13
    assert [row["step"] for row in first.read_metrics()] == list(range(13))
    assert first.read_metrics()[1] == before[1], "a step taken again would have another time"
    assert second.read_metrics()[:13] == first.read_metrics(), "the second job shared the stage"
    assert (tmp_path / "out/report/index.html").exists()


def test_a_study_for_slurm_is_refused_where_there_is_none(tmp_path, monkeypatch):
    (tmp_path / "study.toml").write_text(STUDY)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert_refused(harness("sweep", "study.toml", cwd=tmp_path), "no sbatch")
