"""A real one-node Slurm with two stand-in GPUs and no accounting, in its own network namespace. It needs root."""

import os
import socket
import subprocess
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.running import wait_for

CONFIG = """
ClusterName=ocad
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket,cred_expire=10
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=2
SlurmdParameters=config_overrides
GresTypes=gpu
KillWait=2
MaxArraySize=2
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName={host} NodeAddr=127.0.0.1 CPUs=4 RealMemory=8000 Gres=gpu:2
PartitionName=main Nodes=ALL Default=YES
PartitionName=short Nodes=ALL MaxTime=60
PartitionName=urgent Nodes=ALL PriorityTier=2
"""


@dataclass
class Cluster:
    holder: int
    environment: dict

    def start(self, *command, **options):
        inside = ["nsenter", f"--target={self.holder}", "--net", *map(str, command)]
        return subprocess.Popen(inside, env=self.environment, text=True, **options)

    def run(self, *command):
        return self.start(*command, stdout=subprocess.PIPE).communicate(timeout=60)[0]


@contextmanager
def stopped_after(process):
    try:
        yield process
    finally:
        process.terminate()
        process.wait(60)


@contextmanager
def running_cluster(folder):
    (folder / "slurm.conf").write_text(CONFIG.format(host=socket.gethostname().split(".")[0], folder=folder))
    (folder / "gres.conf").write_text(f"Name=gpu File={folder}/gpu[0-1]\n")
    for name, minor in (("gpu0", 3), ("gpu1", 5)):  # Slurm hands out only real device files
        subprocess.run(["mknod", folder / name, "c", "1", str(minor)], check=True)
    subprocess.run(["mungekey", "--create", f"--keyfile={folder}/munge.key"], check=True)
    environment = os.environ | {"SLURM_CONF": str(folder / "slurm.conf")}
    with ExitStack() as stack:
        log = stack.enter_context((folder / "daemons.log").open("w"))
        holder = stack.enter_context(stopped_after(subprocess.Popen(["unshare", "--net", "sleep", "infinity"])))
        ours = Path("/proc/self/ns/net").readlink()
        wait_for(lambda: Path(f"/proc/{holder.pid}/ns/net").readlink() != ours, 10)
        cluster = Cluster(holder.pid, environment)
        cluster.run("ip", "link", "set", "lo", "up")
        cluster.run("ip", "address", "add", "127.0.0.2/8", "dev", "lo")  # or getaddrinfo finds no IPv4
        files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
        munge = ["munged", "--foreground", f"--socket={folder}/munge.socket", *files]
        for daemon in (munge, ["slurmctld", "-D", "-c"], ["slurmd", "-D"]):
            stack.enter_context(stopped_after(cluster.start(*daemon, stdout=log, stderr=log)))
            wait_for((folder / "munge.socket").exists, 10)
        wait_for(lambda: "idle" in cluster.run("sinfo", "--noheader"), 60)
        try:
            yield cluster
        finally:
            cluster.run("scancel", "--user=root")
            wait_for(lambda: not cluster.run("squeue", "--noheader"), 60)
