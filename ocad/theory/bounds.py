"""Definition 1 and Theorems 1 and 2 of Zhou et al., and the VC bounds of Lau et al.

n is the number of normal rows, d the dimension, alpha the density's Hölder smoothness, q the exponent of Tsybakov's
noise condition and s the weight of the normal class.
"""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class NetworkSize:
    hidden_layers: int
    width: int
    log10_parameters: float
    """Of the non-zero parameters, whose number passes what a float holds at d = 140."""
    tau: float


def hypothesis_space(d: int, alpha: float, cells: int, m: int, tau: float) -> NetworkSize:
    """L*, w* and v* of Definition 1, where `cells` is its N."""
    return NetworkSize(
        hidden_layers=8 + (m + 5) * (1 + math.ceil(math.log2(max(d, alpha)))),
        width=6 * (d + math.ceil(alpha)) * cells,
        log10_parameters=math.log10(141 * cells * (m + 6)) + (3 + d) * math.log10(d + alpha + 1),
        tau=tau,
    )


def network_size(n: int, d: int, alpha: float = 1.0, q: float = 1.0, s: float = 0.5) -> NetworkSize:
    """The network that Theorem 1 prescribes, with N and m rounded up."""
    if n < 3:
        raise ValueError("Theorem 1 needs n >= 3.")
    cells = math.ceil((n / math.log(n) ** 4) ** (d / (d + alpha * (q + 2))))
    m = max(1, math.ceil((1 + alpha / d) * math.log2(cells)))
    return hypothesis_space(d, alpha, cells, m, tau=s / ((1 - s) * n))


def excess_risk_exponent(d: int, alpha: float, q: float) -> float:
    """Theorem 1, Equation 17."""
    return alpha * (q + 1) / (d + alpha * (q + 2))


def level_set_exponent(d: int, alpha: float, q: float) -> float:
    """Theorem 2, Equation 19."""
    return alpha * q / (d + alpha * (q + 2))


def rate(n: int, exponent: float) -> float:
    """Either bound without its constant. It falls only from n = 55, and is below 1 only from n = 5,504."""
    return float((math.log(n) ** 4 / n) ** exponent)


def outside_theorem(n: int, synthetic: int, s: float) -> list[str]:
    """How a run leaves the range of Theorem 1: s >= 1/2, and (1 - s)/s n <= n' <= n."""
    if s < 0.5:
        return [f"model.normal_weight={s:g} is outside Theorem 1 of Zhou et al., which needs s of at least 0.5."]
    if not math.floor((1 - s) / s * n) <= synthetic <= n:
        needs = f"from {(1 - s) / s:.3g} to 1" if s > 0.5 else "of 1"
        return [
            f"n'/n = {synthetic / n:.3g} is outside Theorem 1 of Zhou et al., which at s={s:g} needs a ratio {needs}."
        ]
    return []


def hyperplane_vc_bounds(d: int, hyperplanes: int) -> tuple[int, int]:
    """Lau et al., Theorem 2.1."""
    return 2 * d + hyperplanes, 2 * hyperplanes * d + 2 * hyperplanes - 1


def margin_vc_bounds(d: int, margins: int) -> tuple[int, int]:
    """Lau et al., Corollary 2.2."""
    return 2 * d + 2 + margins, 2 * margins * d + 4 * margins + 1
