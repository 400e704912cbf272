"""A user's labels: which value is normal, and which other columns would give the answer away."""

from collections.abc import Iterable, Sequence

import numpy as np

from ocad.data.base.labelled import NORMAL, Labelled
from ocad.errors import InputError, listing, printable, quoted
from ocad.masking import masked
from ocad.tables import Rows
from ocad.tables.cells import category_name, is_gap
from ocad.tables.names import words
from ocad.tables.numbers import looks_numeric
from ocad.tables.roles import SAMPLE_ROWS

ANOMALY = "anomaly"
_NORMAL_WORDS = ("normal", "benign")
_USUALLY_NORMAL = (*_NORMAL_WORDS, "0", "no", "ok", "good", "legitimate", "inlier")
_LABEL_WORDS = {"label", "labels", "attack", "anomaly", "anomalous", "malicious", "outlier", "fraud", "difficulty"}
_LABEL_NAMES = (["class"], ["target"], ["y"], ["outcome"], ["attack", "cat"], ["attack", "type"], ["ground", "truth"])
_EVENT_WORDS = {
    "att",
    "atk",
    "attacked",
    "changepoint",
    "fault",
    "faulty",
    "failure",
    "intrusion",
    "incident",
    "abnormal",
}
_PLACEHOLDERS = {"no label", "nolabel", "needmanuallabel", "needlabel", "unlabeled", "unlabelled", "unknown"}
_FEW_VALUES = 10
_MOST_GROUPS = 200


def _plain(value: str) -> str:
    """KDD Cup 1999 ends its labels with a point."""
    return category_name(value).casefold().removesuffix(".")


def normal_values(labels: Iterable[str], given: Sequence[str] | None, column: str, must_occur: bool) -> set[str]:
    labels = set(labels)
    wanted = {_plain(value) for value in (_USUALLY_NORMAL if given is None else given)}
    found = {label for label in labels if _plain(label) in wanted}
    spellings = len({_plain(label) for label in found})
    if given is None and (spellings > 1 or (not spellings and must_occur)):
        raise InputError(
            f"Column {column} has the values {listing(map(quoted, sorted(labels)))}.\n"
            "Say which of them is normal, with data.normal=VALUE."
        )
    if given is not None and not found and must_occur:
        raise InputError(
            f"data.normal={','.join(given)} is not in column {column}. It has {listing(map(quoted, sorted(labels)))}."
        )
    return found


def read_groups(
    rows: Rows, label: str, normal: Sequence[str] | None, group: str | None, must_occur: bool
) -> np.ndarray:
    """Without a group column, labels that are names serve as groups."""
    labels = rows.categories(label)
    normals = normal_values((each for each in set(labels) if each), normal, label, must_occur)
    for row in np.flatnonzero(np.isin(labels, [each for each in set(labels) - normals if is_gap(each)]))[:1]:
        raise InputError(f"{rows.table.source}, data row {row + 1}: column {label} is empty. Label or remove the row.")
    is_normal = np.isin(labels, list(normals))
    names = rows.categories(group) if group else labels
    distinct = set(names[~is_normal])
    if len(distinct) > _MOST_GROUPS:
        raise InputError(
            f"Column {group or label} has {len(distinct):,} kinds of anomaly; the limit is {_MOST_GROUPS}."
        )
    coded = not group and len(distinct) == 1 and len(normals) <= 1 and all(map(looks_numeric, distinct))
    shown = {name: printable(masked(name, group or label)) for name in distinct}
    renamed = {name: ANOMALY if coded or name == NORMAL or is_gap(name) else shown[name] for name in distinct}
    return np.array([NORMAL if fine else renamed[name] for fine, name in zip(is_normal, names, strict=True)], object)


def idle_labels(rows: Rows, columns: Sequence[str], label: str | None) -> dict[str, str]:
    """Columns that are plainly labels, and that nobody would want to learn from, each with the reason."""
    sample, found = rows.spread(SAMPLE_ROWS), {}
    for name in (name for name in columns if words(name)[-1:] in (["label"], ["labels"])):
        if all(is_gap(value) or _plain(value) in _PLACEHOLDERS for value in set(sample.categories(name))):
            found[name] = "holds no labels"
        elif label and words(name) == ["detailed", *words(label)]:
            found[name] = f"details {label} (data.group='{name}' reports by it)"
    return found


def possible_labels(rows: Rows, features: Sequence[str]) -> list[str]:
    """Features with a few values, under a name that speaks of an event. They may well be real features."""
    sample = rows.spread(SAMPLE_ROWS)
    hints = _EVENT_WORDS | _LABEL_WORDS
    named = (name for name in features if hints.intersection([*words(name), "".join(words(name))]))
    return [name for name in named if len(set(sample.categories(name))) <= _FEW_VALUES]


def refuse_hidden_labels(labelled: Labelled, columns: Sequence[str]) -> None:
    """Stop at the columns that look like a label, or that have one value in all normal rows and in no anomaly."""
    rows = np.arange(len(labelled))[:: -(-len(labelled) // SAMPLE_ROWS)]
    sample, is_anomaly = labelled.rows[rows].whole(), labelled.is_anomaly[rows]
    suspects = {}
    for name in columns:
        numeric, parts = labelled.rows.table.is_numeric(name), words(name)
        values = sample.numbers(name) if numeric else labelled.rows[rows].categories(name)
        few = len(set(values.tolist())) <= max(2, min(50, len(values) // 4))
        is_coordinate = parts == ["y"] and "x" in map(str.lower, columns)
        named = parts in _LABEL_NAMES or (bool(parts) and parts[-1] in _LABEL_WORDS)
        says_normal = not numeric and few and np.isin(values, _spellings(values)).mean() >= 0.05
        usual = set(values[~is_anomaly].tolist())
        gives_away = is_anomaly.sum() >= 2 and len(usual) == 1 and few and usual.isdisjoint(values[is_anomaly].tolist())
        if gives_away or says_normal or (named and few and not is_coordinate):
            suspects[name] = "gives the label away" if gives_away else "looks like a label"
    if suspects:
        first, names = next(iter(suspects)), ",".join(map(repr, suspects))
        say = f"data.group='{first}'" if labelled.groups is not None else f"data.label='{first}'"
        feature = "numeric" if all(map(labelled.rows.table.is_numeric, suspects)) else "categorical"
        faults = ", column ".join(f"{name} {fault}" for name, fault in suspects.items())
        raise InputError(
            f"Column {faults}, and a detector must not learn from that.\n"
            f"Say what it is: {say}, data.drop=[{names}], or data.{feature}=[{names}] if it is a real feature."
        )


def _spellings(values: np.ndarray) -> list[str]:
    """The ways in which the column says `normal`, unless that is the middle of a scale from low to high."""
    distinct = set(values.tolist())
    if {"low", "high"} & {_plain(value) for value in distinct}:
        return []
    return [value for value in distinct if _plain(value) in _NORMAL_WORDS]
