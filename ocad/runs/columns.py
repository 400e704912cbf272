"""What training has taken a user's own columns for, in a line for each role."""

from collections import defaultdict
from collections.abc import Sequence

from ocad.data.base.prepared import TrainingSet
from ocad.encoding import Encoder
from ocad.errors import listing
from ocad.features.context import clock_of
from ocad.features.stage import Stage
from ocad.tables import Role
from ocad.tables.units import BOOLEAN
from ocad.tables.vectors import entry_names

_WIDTH = 116


def describe_columns(read: TrainingSet, stage: Stage, encoder: Encoder) -> list[str]:
    reader, clock = stage.reader(encoder), clock_of(stage)
    keys = dict.fromkeys(stage.grain.entity, "entity") | dict.fromkeys(clock.columns if clock else (), "time")
    used = set(reader.names) - set(keys)
    categories = {column.name: len(column.categories) for column in encoder.columns if not column.is_scalar}
    vectors = {name: f"{name} ({length or 'of any length'})" for name, length in read.shape.vectors.items()}
    entries = {entry for name, length in read.shape.vectors.items() for entry in entry_names(name, length)}
    learnt, others = defaultdict(list, {"vector": list(vectors.values())}), defaultdict(list)
    for name, role in (read.record_roles or encoder.roles).items():
        if name in entries:
            continue
        if name in keys:
            others["who and when"].append(f"{name} ({keys[name]})")
        elif name in used:
            detail = categories.get(name) or reader.units.get(name)
            learnt[str(role)].append(f"{name} ({detail})" if detail and detail != BOOLEAN else name)
        else:
            is_shown = role.is_carried and not stage.grain.is_summary
            why = "nearly empty" if role.is_feature or role is Role.TEXT else role
            others["left out, but shown in alerts" if is_shown else "left out"].append(f"{name} ({why})")
    count = sum(map(len, learnt.values()))
    heading = f"{count:,} column(s) make {encoder.width:,} features. ocad-inspect lists them all."
    return [heading, *(_line(kind, names) for kind, names in (learnt | others).items() if names)]


def _line(kind: str, names: Sequence[str]) -> str:
    """With as many of the names as fit."""
    lines = (f"  {kind}: {listing(names, most)}" for most in range(min(len(names), _WIDTH // 3), 0, -1))
    return next((line for line in lines if len(line) <= _WIDTH), f"  {kind}: {listing(names, most=1)}")
