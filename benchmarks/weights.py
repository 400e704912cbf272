"""Fit the weights of the graded classifier's pieces on the development tables, from what `make accuracy` has kept.

It maximises a smooth stand-in for average precision. Sparse tables, which have weights of their own, are left out.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from sklearn.metrics import average_precision_score
from torch import Tensor

from benchmarks.accuracy import choosing, trials
from benchmarks.datasets import DEVELOPMENT
from benchmarks.markdown import markdown_table
from benchmarks.trials import Trial
from ocad.models.graded import DENSE_WEIGHTS

_TOTAL = 9.0  # of the weights, which sets their scale against the guard's term
_ANOMALIES, _NORMAL_ROWS = 48, 400
_STEPS, _SOFTNESS, _TOWARD_EQUAL = 100, 0.7, 5e-4
_FOLDS = 3


@dataclass(frozen=True)
class Evidence:
    pieces: Tensor
    """(rows, pieces + 1). The last is the guard's term."""
    is_anomaly: np.ndarray

    @staticmethod
    def of(trial: Trial) -> "Evidence | None":
        trial.result()
        kept = np.load(trial.evidence)
        if list(kept["names"]) != list(DENSE_WEIGHTS):
            return None
        factors = kept["weights"] / list(DENSE_WEIGHTS.values())  # which a large table may have changed
        pieces = torch.tensor(np.c_[kept["pieces"] * factors, kept["guard"]], dtype=torch.float32)
        return Evidence(pieces.nan_to_num().clamp(-1e4, 1e4), kept["is_anomaly"])

    def aupr(self, weights: Tensor) -> float:
        return float(average_precision_score(self.is_anomaly, _scores(self.pieces, weights)))

    def sample(self) -> tuple[Tensor, ...]:
        """Some anomalies and normal rows, each with how many it stands for. Odd normal rows are taken more densely."""
        anomalies, normal = self.pieces[self.is_anomaly], self.pieces[~self.is_anomaly]
        chosen = np.resize(np.random.default_rng(0).permutation(len(anomalies)), _ANOMALIES)
        edges = torch.linspace(0, 1, _NORMAL_ROWS + 1) ** 2.5 * len(normal)
        oddest_first = normal[normal.sum(dim=1).argsort(descending=True)]
        each = torch.full((_ANOMALIES,), len(anomalies) / _ANOMALIES)
        return anomalies[chosen], each, oddest_first[((edges[1:] + edges[:-1]) / 2).long()], edges.diff()


def _scores(pieces: Tensor, weights: Tensor) -> Tensor:
    return pieces[..., :-1] @ weights + pieces[..., -1]


def fitted(tables: Sequence[Evidence]) -> Tensor:
    anomalies, per_anomaly, normal, per_normal = map(torch.stack, zip(*map(Evidence.sample, tables), strict=True))
    equal = torch.full((len(DENSE_WEIGHTS),), _TOTAL / len(DENSE_WEIGHTS))
    logits = torch.zeros_like(equal, requires_grad=True)
    optimizer = torch.optim.Adam([logits], 0.05)
    for _ in range(_STEPS):
        weights = _TOTAL * logits.softmax(dim=0)
        odd, usual = _scores(anomalies, weights), _scores(normal, weights)
        true = (_above(odd, odd) * per_anomaly[:, None]).sum(dim=2) + per_anomaly / 2
        false = (_above(usual, odd) * per_normal[:, None]).sum(dim=2)
        loss = _TOWARD_EQUAL * (weights - equal).square().sum() - (true / (true + false)).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return _TOTAL * logits.detach().softmax(dim=0)


def _above(scores: Tensor, levels: Tensor) -> Tensor:
    """(tables, levels, scores): softly, whether each score is above each level."""
    return ((scores[:, None] - levels[:, :, None]) / _SOFTNESS).sigmoid()


def main() -> None:
    parser = choosing(__doc__)
    parser.set_defaults(suites=DEVELOPMENT, seeds=1)
    tables = list(filter(None, map(Evidence.of, trials(parser.parse_args(), ["graded"]))))
    in_use, folded = torch.tensor(list(DENSE_WEIGHTS.values())), []
    for fold in range(_FOLDS):
        weights = fitted([table for position, table in enumerate(tables) if position % _FOLDS != fold])
        folded += [table.aupr(weights) for table in tables[fold::_FOLDS]]
    weights = fitted(tables)
    rows = [[piece, f"{old:.2f}", f"{new:.2f}"] for piece, old, new in zip(DENSE_WEIGHTS, in_use, weights, strict=True)]
    rows.append(
        ["Average precision", *(f"{np.mean([t.aupr(each) for t in tables]):.3f}" for each in (in_use, weights))]
    )
    print(markdown_table([f"{len(tables)} tables", "In use", "Fitted"], rows))
    print(f"Each table left out of its own fit, over {_FOLDS} folds: {np.mean(folded):.3f}")


if __name__ == "__main__":
    main()
