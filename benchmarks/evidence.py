"""Weigh the graded classifier's pieces of evidence anew, in seconds, from what the accuracy benchmark has kept.

Without arguments it is the ablation: each piece left out, and each alone. The guard's lifts are not applied,
and known anomalies are not used.
"""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score

from benchmarks.accuracy import choosing, trials
from benchmarks.markdown import markdown_table
from benchmarks.trials import Trial
from ocad.models.graded import DENSE_WEIGHTS, SPARSE_WEIGHTS

PIECES = DENSE_WEIGHTS | SPARSE_WEIGHTS


def reweighed(trial: Trial, changes: Mapping[str, Mapping[str, float]]) -> list[dict[str, object]]:
    """Each change multiplies the weights of the pieces that it names."""
    trial.result()
    kept = dict(np.load(trial.evidence))
    column = trial.data_set.name if trial.data_set.suite == "network" else trial.data_set.suite
    records: list[dict[str, object]] = []
    for label, factors in changes.items():
        weights = kept["weights"] * [factors.get(name, 1) for name in kept["names"]]
        aupr = average_precision_score(kept["is_anomaly"], kept["pieces"] @ weights + kept["guard"])
        records.append({"change": label, "data": column, "aupr": aupr})
    return records


def main() -> None:
    parser = choosing(__doc__)
    parser.add_argument("changes", nargs="*", help="factors for the weights, such as cells=0,mixture=2")
    parser.add_argument("--method", default="graded")
    arguments = parser.parse_args()
    changes: dict[str, dict[str, float]] = {"all": {}}
    for text in arguments.changes:
        changes[text] = {name: float(factor) for name, factor in (each.split("=") for each in text.split(","))}
    if not arguments.changes:
        changes |= {f"without {piece}": {piece: 0} for piece in PIECES}
        changes |= {f"only {piece}": {other: 0 for other in PIECES if other != piece} for piece in PIECES}
    records = [record for trial in trials(arguments, [arguments.method]) for record in reweighed(trial, changes)]
    table = pd.DataFrame(records).pivot_table("aupr", "change", "data", sort=False)
    differences = (table - table.loc["all"]).drop("all")
    rows = [[str(name), *(f"{value:+.3f}" for value in row)] for name, row in differences.iterrows()]
    print(markdown_table(["Change in average precision", *table.columns], rows))


if __name__ == "__main__":
    main()
