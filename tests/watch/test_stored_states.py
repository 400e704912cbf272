"""What an earlier ocad stored of a watch still opens. The fixtures are never regenerated."""

import gzip
import shutil
from pathlib import Path

import numpy as np
import pytest

from ocad.watch.state_file import FORMAT_VERSION
from tests.running import read_scores

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.mark.parametrize(("name", "records"), [("series", "readings.csv"), ("habits", "log.csv")])
def test_a_stored_watch_goes_on_where_it_stopped(ocad, name, records):
    """It had read the first half of the log."""
    folder = FIXTURES / f"state{FORMAT_VERSION}"
    Path("state").write_bytes(gzip.decompress((folder / f"{name}.state.gz").read_bytes()))
    shutil.copy(folder / records, "live.log")
    keys = [f"detector={FIXTURES}/format4/{name}.safetensors", "input=live.log", "adapt=true", "report=page.html"]
    ocad("score", *keys, "state=state", "output=rest.csv").succeeded()
    ocad("score", *keys, "output=whole.csv").succeeded()
    rest, whole = read_scores("rest.csv"), read_scores("whole.csv")
    assert 0.3 * len(whole) < rest.row[0] < 0.6 * len(whole) < rest.row.max()
    np.testing.assert_allclose(rest.score, whole.score[rest.row], rtol=1e-3, atol=1e-2)
