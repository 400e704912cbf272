import statistics

from optuna.distributions import FloatDistribution

from ocad.runs.search_space import Space, propose


def late_misses(sampler, seed):
    """How far the last ten of thirty trials lie from the top of a hill, in the median."""
    space, tried = Space({"x": FloatDistribution(0, 1)}, [], {"seed": ["0"]}), []
    while len(tried) < 30:
        tried += [(point, -abs(point["x"] - 0.8)) for point in propose(space, tried, 2, sampler, seed)]
    return -statistics.median(value for _, value in tried[20:])


def test_tpe_closes_in_on_the_highest_value_and_chance_does_not():
    tpe, random = (statistics.median(late_misses(sampler, seed) for seed in range(5)) for sampler in ("tpe", "random"))
    assert tpe < 0.15 < 0.2 < random


def test_a_running_trial_steers_the_next_away_from_it():
    space = Space({"x": FloatDistribution(0, 1)}, [], {"seed": ["0"]})
    tried = [({"x": x / 20}, -abs(x / 20 - 0.8)) for x in range(21)]

    def distance(running):
        return statistics.fmean(abs(propose(space, tried, 1, "tpe", seed, running)[0]["x"] - 0.8) for seed in range(20))

    assert distance([{"x": 0.8 + step / 1000} for step in range(-20, 20)]) > 1.5 * distance([])
