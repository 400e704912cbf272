"""What a one-node Slurm cannot be made to show. The rest is in tests/slurm."""

import os
from itertools import chain, repeat

import pytest
from omegaconf import OmegaConf

from ocad.runs import slurm_queue
from ocad.runs.devices import pack_size
from ocad.runs.launchers.slurm import pieces, shares
from ocad.runs.slurm_queue import State


def answering(monkeypatch, *answers):
    """Slurm gives these answers in turn, and then the last one for ever."""
    script = chain(answers, repeat(answers[-1]))
    monkeypatch.setattr(slurm_queue, "_ask", lambda *command: next(script))
    monkeypatch.setattr(slurm_queue, "_SHORTEST_PAUSE", 0.001)


def endings(tasks, suspended_seconds):
    watch, ended = slurm_queue.TaskWatch(slurm_queue.Queue(), suspended_seconds), []
    watch.add(tasks)
    while found := watch.endings():
        ended += [(task, state.name) for task, state in found.items()]
    return ended


def test_a_task_on_its_way_back_to_the_queue_has_not_ended(monkeypatch):
    states = ["RUNNING", "NODE_FAIL", "PENDING", "PREEMPTED", "REQUEUED", "RUNNING", "COMPLETING", "COMPLETED"]
    answering(monkeypatch, *(f"7_0 {state}\n" for state in states))
    assert endings(["7_0"], 60) == [("7_0", "COMPLETED")]


def test_a_silent_controller_ends_no_task_and_a_forgotten_one_keeps_its_last_state(monkeypatch):
    answering(monkeypatch, "7_0 RUNNING\n7_1 RUNNING\n", None, None, None, "7_0 OUT_OF_MEMORY\n7_1 RUNNING\n", "")
    assert endings(["7_0", "7_1"], 60) == [("7_0", "OUT_OF_MEMORY"), ("7_1", "GONE")]


def test_a_suspended_task_is_waited_for_while_others_run(monkeypatch):
    answering(monkeypatch, *["1 SUSPENDED\n2 RUNNING\n"] * 5, "1 COMPLETED\n2 RUNNING\n", "2 SUSPENDED\n")
    assert endings(["1", "2"], 0) == [("1", "COMPLETED"), ("2", "SUSPENDED")]


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ("MaxArraySize            = 4001\n", 4001),
        ("MaxArraySize            = 4001\nSchedulerParameters     = bf_window=9,max_array_tasks=500\n", 500),
        ("MaxArraySize            = 0\n", 1),
        (None, 1001),
    ],
)
def test_the_largest_array_is_what_the_cluster_says(monkeypatch, config, expected):
    answering(monkeypatch, config)
    assert slurm_queue.Queue().largest_array() == expected


def test_arrays_are_even_and_share_the_places():
    assert list(map(list, pieces(range(5), 2))) == [[0], [1, 2], [3, 4]]
    assert pieces([], 2) == []
    assert shares(64, [500, 501, 3]) == [31, 30, 3]
    assert shares(1, [5, 5]) == [1, 1]
    assert shares(64, []) == []


STAND_IN = """#!/bin/sh
echo "$(basename "$0") $*" >> calls
case "$0 $*" in
    *sbatch*) echo "Submitted batch job 7 on cluster far" ;;
    *squeue*--clusters=far*) printf 'CLUSTER: far\\n7 SUSPENDED None\\n' ;;
esac
"""


def test_tasks_on_another_cluster_are_looked_for_there_and_not_submitted_twice(ocad, tmp_path, monkeypatch):
    for name in ("sbatch", "srun", "squeue", "scontrol"):
        (tmp_path / name).write_text(STAND_IN)
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setattr(slurm_queue, "_SHORTEST_PAUSE", 0.001)
    keys = ["launcher=slurm", "+hydra.launcher.additional_parameters.clusters=far", "launcher.suspended_minutes=0"]
    for _ in range(2):
        assert "left in Slurm as task 7" in ocad("train", *keys, "output_dir=sweep").out
    ocad("train", "-m", "overwrite=true", "output_dir=sweep").refused("task 7 is still to write")
    assert (tmp_path / "calls").read_text().count("sbatch") == 1


@pytest.mark.parametrize(
    ("cpus", "memory_gb", "gpus", "expected"), [(4, 8, 1, 4), (8, 6, 1, 3), (1, 1, 1, 1), (64, None, 2, 16)]
)
def test_an_automatic_pack_is_as_many_jobs_as_the_cores_and_memory_allow(cpus, memory_gb, gpus, expected):
    launcher = {"pack": "auto", "cpus": cpus, "memory_gb": memory_gb, "gpus": gpus}
    assert pack_size(OmegaConf.create({"launcher": launcher})) == expected


@pytest.mark.parametrize(
    ("reasons", "is_for_ever"),
    [
        ("MaxMemPerLimit QOSMinGRES QOSMinCpuNotSatisfied InvalidQOS InvalidAccount BadConstraints", True),
        ("PartitionTimeLimit QOSMaxGRESPerJob AssocMaxWallDurationPerJobLimit QOSNotAllowed", True),
        ("Priority Resources QOSMaxGRESPerUser AssocGrpGRES AssocMaxJobsLimit JobArrayTaskLimit None", False),
    ],
)
def test_a_task_is_given_up_only_for_a_reason_that_waiting_cannot_clear(reasons, is_for_ever):
    assert {State("PENDING", reason).can_never_start for reason in reasons.split()} == {is_for_ever}
