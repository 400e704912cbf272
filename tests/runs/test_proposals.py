import statistics

from optuna.distributions import FloatDistribution

from ocad.runs.search.proposals import propose
from ocad.runs.search.space import Space


def late_misses(sampler, seed):
    """How far the last ten of thirty trials lie from the top of a hill, in the median."""
    space, tried = Space({"x": FloatDistribution(0, 1)}, [], ["0"]), []
    while len(tried) < 30:
        tried += [(point, -abs(point["x"] - 0.8)) for point in propose(space, tried, 2, sampler, seed)]
    return -statistics.median(value for _, value in tried[20:])


def test_tpe_closes_in_on_the_highest_value_and_chance_does_not():
    tpe, random = (statistics.median(late_misses(sampler, seed) for seed in range(5)) for sampler in ("tpe", "random"))
    assert tpe < 0.1 < 0.2 < random
