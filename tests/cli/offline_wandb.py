"""Read what an offline wandb run recorded. Its file is a LevelDB log of protobuf records."""

import json
from types import SimpleNamespace

from wandb.proto.wandb_internal_pb2 import Record

BLOCK, HEADER = 32768, 7


def records(path):
    data, position, payload = path.read_bytes(), HEADER, b""
    while position + HEADER <= len(data):
        if BLOCK - position % BLOCK < HEADER:
            position += BLOCK - position % BLOCK
            continue
        length, kind = int.from_bytes(data[position + 4 : position + 6], "little"), data[position + 6]
        payload += data[position + HEADER : (position := position + HEADER + length)]
        if kind in (1, 4):  # a whole record, or the last piece of one
            yield Record.FromString(payload)
            payload = b""


def values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def read_run(folder):
    (path,) = folder.glob("wandb/offline-run-*/*.wandb")
    run = SimpleNamespace(config={}, summary={}, history=[], exit_code=None, files=[], artifacts=0)
    for record in records(path):
        if record.HasField("run"):
            run.id, run.name, run.group = record.run.run_id, record.run.display_name, record.run.run_group
            run.project, run.entity, run.tags = record.run.project, record.run.entity, list(record.run.tags)
            run.sweep = record.run.sweep_id
        run.files += [each.path for each in record.files.files]
        run.artifacts += record.HasField("artifact")
        if record.HasField("exit"):
            run.exit_code = record.exit.exit_code
        if record.HasField("history"):
            run.history.append(values(record.history.item))
        run.config |= values([*record.run.config.update, *record.config.update])
        run.summary |= values(record.summary.update)
    return run
