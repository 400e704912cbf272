"""The units that ocad knows, how people spell them, and which of them convert. Pint has the factors."""

import re
from collections import defaultdict
from functools import cache
from typing import Any

import numpy as np

BOOLEAN = "true or false"
"""The unit of a column of 0 and 1, in which `T` and `no` are numbers too."""
CURRENCIES = ("$", "\u20ac", "\u00a3", "\u00a5", "\u20b9", "usd", "eur", "gbp", "chf")
MULTIPLES = {"k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9, "bn": 1e9, "T": 1e12}
"""Of a count or of money, as dashboards shorten them."""

# Under Pint's names. Pint alone would take nearly any letter for a unit, and turn bytes into percent.
_KINDS = (
    "ns \u00b5s ms s min h d week month year",
    "B kB MB GB TB PB KiB MiB GiB TiB PiB bit kbit Mbit Gbit",
    "bit/s kbit/s Mbit/s Gbit/s B/s kB/s MB/s GB/s KiB/s MiB/s GiB/s",
    "Hz kHz MHz GHz",
    "nm \u00b5m mm cm m km ft mi",
    "\u00b5g mg g kg lb oz",
    "ml cl l m\u00b3",
    "ml/min l/s l/min l/h m\u00b3/h",
    "ng/l \u00b5g/l mg/l g/l ng/ml mg/dl g/dl \u00b5g/m\u00b3 mg/m\u00b3",
    "\u00b5V mV V kV",
    "\u00b5A mA A kA",
    "mW W kW MW GW",
    "Wh kWh MWh GWh",
    "Pa hPa kPa MPa mbar bar psi mmHg",
    "\u00b0C \u00b0F",
    "m/s km/h mph",
    "% ppm",
    *("\u00b0", "dB", "dBm", "rpm", *CURRENCIES),
)
_KIND_OF = {name: kind for kind in _KINDS for name in kind.split()}
_OTHER_SPELLINGS = {
    "s": "sec secs second seconds",
    "ms": "msec",
    "min": "m mins minute minutes",
    "h": "hr hrs hour hours",
    "d": "day days",
    "week": "weeks",
    "month": "months",
    "year": "years",
    "B": "byte bytes",
    "kB": "KB KBytes",
    "MB": "MBytes",
    "GB": "GBytes",
    "KiB": "Ki",
    "MiB": "Mi",
    "GiB": "Gi",
    "TiB": "Ti",
    "kB/s": "KB/s",
    "bit": "bits",
    "bit/s": "bps b/s bits/s",
    "kbit/s": "kbps kb/s Kb/s Kbits/s",
    "Mbit/s": "Mbps Mb/s Mbits/s",
    "Gbit/s": "Gbps Gb/s Gbits/s",
    "lb": "lbs",
}


@cache
def _spellings(in_any_case: bool) -> dict[str, list[str]]:
    found = defaultdict(list)
    for name in _KIND_OF:
        for spelling in (name, *_OTHER_SPELLINGS.get(name, "").split()):
            found[spelling.lower() if in_any_case else spelling].append(name)
    return dict(found)


def meanings(spelling: str) -> list[str]:
    """`m` is metres or minutes. Case counts only where it tells two units apart, as in `mW` and `MW`."""
    spelling = re.sub("^[u\u03bc](?!sd)", "\u00b5", spelling, flags=re.I).replace("/sec", "/s")
    return _spellings(False).get(spelling) or _spellings(True).get(spelling.lower(), [])


def unit_name(spelling: str) -> str:
    """One name for all spellings of a unit."""
    names = meanings(spelling)
    return names[0] if len(names) == 1 else spelling.lower()


def is_same_unit(spelling: str, unit: str) -> bool:
    """A number with no unit beside it is in its column's."""
    return not spelling or not set(meanings(spelling)).isdisjoint(meanings(unit))


def converted(numbers: np.ndarray, spelling: str, unit: str) -> np.ndarray:
    """From the unit that they are written in to their column's, or NaN if those are of different kinds."""
    pairs = [(old, new) for old in meanings(spelling) for new in meanings(unit) if _KIND_OF[old] == _KIND_OF[new]]
    if len(pairs) == 1:
        return _without_noise(_registry().convert(numbers, *pairs[0]))
    if unit and unit not in CURRENCIES:
        return np.full(len(numbers), np.nan)
    multiples = MULTIPLES | {"B": 1e9} if unit else MULTIPLES
    return _without_noise(numbers * multiples.get(spelling, np.nan))


def _without_noise(products: np.ndarray) -> np.ndarray:
    """1.02 s is 1020 ms, and not 1020.0000000000001."""
    return np.array([float(f"{number:.13g}") for number in products.tolist()])


@cache
def _registry() -> Any:
    """It takes half a second to load, which only a column of mixed units should cost."""
    import pint

    return pint.UnitRegistry()
