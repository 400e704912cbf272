"""One NSL-KDD row from Python beside Isolation Forest, and onnxruntime beside ocad."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import pyarrow as pa
from sklearn.ensemble import IsolationForest

from benchmarks.speed.measuring import Figure, alternate, command, seconds, usage
from ocad import Detector
from ocad.data.nsl_kdd import NslKdd

_SINGLE_ROWS, _BATCH_ROWS = 200, 2048


def measure(folder: Path, repeats: int) -> Iterator[Figure]:
    data = NslKdd()
    rows = data.test.rows[:_BATCH_ROWS]
    forest = IsolationForest(random_state=0).fit(data.encoder.encode_rows(data.normal.fit).features.numpy())
    encoded = data.encoder.encode_rows(rows).features.numpy()  # the forest is spared reading and encoding
    of_forest = partial(_milliseconds, forest.score_samples, list(encoded[:_SINGLE_ROWS, None]))
    for model in ("theory", "graded"):
        run = folder / model
        usage(command("train"), "data=nsl_kdd", f"model={model}", "logger=none", f"output_dir={run}")
        usage(command("export"), f"detector={run}", f"output={run}.onnx")
        detector, session = Detector.load(run), onnxruntime.InferenceSession(f"{run}.onnx")
        batch = rows.whole().batch.select(detector.encoder.names)
        single = [batch.slice(row, 1) for row in range(_SINGLE_ROWS)]
        contenders = {
            "forest": of_forest,
            "ocad": partial(_milliseconds, detector.score, batch[:_SINGLE_ROWS].to_pylist()),
            "onnxruntime": partial(_milliseconds, partial(session.run, None), [_inputs(row) for row in single]),
            "ocad's batch": partial(_milliseconds, detector.score, [batch] * 5),
            "onnxruntime's batch": partial(_milliseconds, partial(session.run, None), [_inputs(batch)] * 5),
        }
        took = alternate(contenders, 3 * repeats)
        yield Figure(f"{model}: ms for one dict", took["ocad"])
        yield Figure(f"{model}: that over Isolation Forest's", took["ocad"] / took["forest"], at_most=0.5)
        yield Figure(f"{model}: ms for one row in onnxruntime", took["onnxruntime"])
        for name in ("ocad", "onnxruntime"):
            speed = 1000 * _BATCH_ROWS / took[f"{name}'s batch"]
            yield Figure(f"{model}: rows a second in batches of {_BATCH_ROWS:,}, {name}", speed)


def _milliseconds(score: Callable[[Any], Any], inputs: Sequence[Any]) -> float:
    return 1000 * seconds(lambda: [score(each) for each in inputs]) / len(inputs)


def _inputs(batch: pa.RecordBatch) -> dict[str, np.ndarray]:
    return {name: batch[name].to_numpy(zero_copy_only=False) for name in batch.schema.names}
