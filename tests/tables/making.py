"""Files for the reader's tests, and the cheapest ways to read and train on them."""

import json

from ocad import AnomalyClassifier
from ocad.tables import read_chunks
from ocad.tables.options import read_options

TRAIN = ["data=table", "model=graded", "model.width=16", "trainer.max_epochs=1", "data.epoch_steps=5", "logger=none"]


def fitted(rows, **keys):
    """A detector that is trained as briefly as by `TRAIN`."""
    settings = {"model_params": {"width": 16}, "trainer_params": {"max_epochs": 1}}
    return AnomalyClassifier(data_params={"epoch_steps": 5} | keys, **settings).fit(rows).detector_


def saved(folder, content):
    (folder / "table").write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / "table"


def cells(path, **keys):
    return [row for chunk in read_chunks([path], read_options(**keys)) for row in chunk.batch.to_pylist()]


def as_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)
