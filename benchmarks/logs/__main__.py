"""Series, sensors and logs. It needs `series/`, `nab/`, `skab/` and `logs/` in `$OCAD_DATA`."""

import argparse
import logging
import os
from pathlib import Path

from benchmarks.logs import firsts, kinds, nab, planted, real, series, skab
from benchmarks.logs.bench import DEVELOPMENT, HELD_OUT, Bench
from ocad.models.graded import PIECES

_BENCHMARKS = {"series": series, "nab": nab, "real": real, "planted": planted, "skab": skab}
_BENCHMARKS |= {"kinds": kinds, "firsts": firsts}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=_BENCHMARKS, default=list(_BENCHMARKS))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--development", action="store_true", help="leave out the held-out cases")
    parser.add_argument("--without", nargs="+", choices=PIECES, default=[], help="leave out these pieces of graded")
    arguments, root = parser.parse_args(), Path(os.environ.get("OCAD_DATA", "."))
    if not all((root / folder).is_dir() for folder in ("series", "nab", "skab", "logs")):
        parser.error("set OCAD_DATA to a folder with series/, nab/, skab/ and logs/")
    logging.disable(logging.WARNING)
    parts = (DEVELOPMENT,) if arguments.development else (DEVELOPMENT, HELD_OUT)
    bench = Bench(root, parts, arguments.seed, dict.fromkeys(arguments.without, 0.0))
    for name in arguments.cases:
        for table in _BENCHMARKS[name].tables(bench):
            print(table, flush=True)


main()
