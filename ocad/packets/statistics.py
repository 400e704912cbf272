"""AfterImage's damped statistics, compiled. They follow the published data set, quirks and all."""

import math

import numpy as np
from numba import njit

from ocad.packets.columns import RATES

# A stream's state at one rate. The last three are kept for the directions of a pair alone.
_WEIGHT, _SUM, _SQUARES, _TIME, _RESIDUAL, _MEAN, _VARIANCE = range(7)
STREAM_FIELDS = 4
# A pair's state is two directions, and then what they share.
_DIRECTION, _PRODUCTS, _CLOCK = 7, 14, 15
PAIR_FIELDS = 16

FORWARD, BACKWARD, LOOP = range(3)
"""Which way a packet goes in its pair. In a loop both ends are equal, and one stream plays both parts."""


@njit(cache=True, inline="always")
def _add(state: np.ndarray, at: int, value: float) -> tuple[float, float]:
    """Count a value, and return the mean and the variance."""
    state[at + _WEIGHT] += 1
    state[at + _SUM] += value
    state[at + _SQUARES] += value * value
    mean = state[at + _SUM] / state[at + _WEIGHT]
    return mean, abs(state[at + _SQUARES] / state[at + _WEIGHT] - mean * mean)


@njit(cache=True, inline="always")
def _decay(state: np.ndarray, at: int, rate: float, time: float) -> float:
    """Age a stream to `time`, and return the factor. Time that runs backwards ages nothing."""
    if time <= state[at + _TIME]:
        return 1.0
    factor: float = 2.0 ** (-rate * (time - state[at + _TIME]))
    for field in (_WEIGHT, _SUM, _SQUARES):
        state[at + field] *= factor
    state[at + _TIME] = time
    return factor


@njit(cache=True)
def _stream(states: np.ndarray, time: float, value: float, out: np.ndarray) -> None:
    for index, rate in enumerate(RATES):
        _decay(states[index], 0, rate, time)
        out[3 * index + 1], out[3 * index + 2] = _add(states[index], 0, value)
        out[3 * index] = states[index, _WEIGHT]


@njit(cache=True, inline="always")
def _advance(state: np.ndarray, at: int, rate: float, time: float) -> None:
    """The shared clock lags, so that the products decay too fast. The published rows have that."""
    before = state[at + _TIME]
    if time > before:
        state[at + _RESIDUAL] *= _decay(state, at, rate, time)
        if time > state[_CLOCK] and state[_PRODUCTS] != 0:
            state[_PRODUCTS] *= 2.0 ** (-rate * (time - state[_CLOCK]))
    if before > state[_CLOCK]:
        state[_CLOCK] = time


@njit(cache=True)
def _pair(states: np.ndarray, way: int, time: float, value: float, out: np.ndarray) -> None:
    own, other = _DIRECTION * (way == BACKWARD), _DIRECTION * (way == FORWARD)
    for index, rate in enumerate(RATES):
        state = states[index]
        _advance(state, other, rate, time)
        _advance(state, own, rate, time)
        mean, variance = _add(state, own, value)
        state[own + _MEAN], state[own + _VARIANCE] = mean, variance
        state[_PRODUCTS] += (value - mean) * state[other + _RESIDUAL]
        state[own + _RESIDUAL] = value - mean
        magnitude, radius, covariance, correlation = mean, variance, 0.0, 0.0
        if state[other + _WEIGHT] != 0:
            magnitude = math.sqrt(mean**2 + state[other + _MEAN] ** 2)
            radius = math.sqrt(variance**2 + state[other + _VARIANCE] ** 2)
            covariance = state[_PRODUCTS] / ((state[own + _WEIGHT] + state[other + _WEIGHT]) / 2)
            deviations = math.sqrt(variance) * math.sqrt(state[other + _VARIANCE])
            correlation = covariance / deviations if deviations else 0.0
        row = (state[own + _WEIGHT], mean, math.sqrt(variance), magnitude, radius, covariance, correlation)
        for position in range(7):
            out[7 * index + position] = row[position]


@njit(cache=True, inline="always")
def _claim(states: np.ndarray, slot: int) -> np.ndarray:
    """A negative slot is the complement of one that a new stream has just taken."""
    if slot < 0:
        states[~slot] = 0.0
    return states[~slot if slot < 0 else slot]


@njit(cache=True)
def update(states: tuple[np.ndarray, ...], packets: np.ndarray, relative: bool) -> np.ndarray:
    """The 115 columns after each packet: (time, size, four slots, and the ways in its channel and its socket)."""
    senders, hosts, channels, jitters, sockets = states
    rows = np.empty((len(packets), 115))
    for index in range(len(packets)):
        time, size, packet, out = packets[index, 0], packets[index, 1], packets[index], rows[index]
        channel, way = int(packet[4]), int(packet[6])
        _stream(_claim(senders, int(packet[2])), time, size, out[0:15])
        _stream(_claim(hosts, int(packet[3])), time, size, out[15:30])
        _pair(_claim(channels, channel), way, time, size, out[30:65])
        jitter = _claim(jitters, channel)[1 if way == BACKWARD else 0]
        gap = 0.0 if relative and jitter[0, _WEIGHT] == 0 else max(time - jitter[0, _TIME], 0.0)
        _stream(jitter, time, gap, out[65:80])
        _pair(_claim(sockets, int(packet[5])), int(packet[7]), time, size, out[80:115])
    return rows
