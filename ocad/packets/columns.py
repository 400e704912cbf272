"""The 115 columns of the Kitsune Network Attack Dataset, under the names that N-BaIoT gives them."""

RATES = (5.0, 3.0, 1.0, 0.1, 0.01)
"""lambda: a packet's weight halves every 1/lambda seconds."""

_STREAM = ("weight", "mean", "variance")
_PAIR = ("weight", "mean", "std", "magnitude", "radius", "covariance", "pcc")
_BLOCKS = {"MI_dir": _STREAM, "H": _STREAM, "HH": _PAIR, "HH_jit": _STREAM, "HpHp": _PAIR}

FEATURES = [f"{block}_L{rate:g}_{name}" for block, names in _BLOCKS.items() for rate in RATES for name in names]

MAX_STREAMS = 100_000
"""Of each kind: senders, hosts, pairs of hosts and pairs of sockets."""
