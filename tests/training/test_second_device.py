"""Every network on a stand-in for a GPU."""

import json
import subprocess
import sys

import numpy as np
import pytest

from ocad.models import NetworkModel
from ocad.models.catalogue import MODELS
from tests.running import ROOT


@pytest.fixture(scope="module")
def seen():
    done = subprocess.run([sys.executable, "-m", "tests.training.second_device"], cwd=ROOT, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return json.loads(done.stdout)


@pytest.mark.parametrize("name", [name for name, kind in MODELS.items() if issubclass(kind, NetworkModel)])
def test_a_network_trains_without_waiting_and_gives_the_cpus_scores_and_reasons(seen, name):
    assert "error" not in seen[name], seen[name]["error"]
    there, here = seen[name]["device"], seen[name]["cpu"]
    assert there["waits"] == []
    np.testing.assert_allclose(there["scores"], here["scores"], atol=1e-4)
    np.testing.assert_allclose(there["shares"], here["shares"], atol=1e-4)
    assert there["normals"] == here["normals"]


def test_the_stand_in_notices_a_tensor_in_the_wrong_place_and_each_wait(seen):
    assert "tensors on two devices" in seen["misplaced"]["error"]
    assert seen["waiting"]["device"]["waits"] == ["index", "_local_scalar_dense"] * 4
