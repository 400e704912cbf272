import argparse
import os
import sys
import tempfile
from importlib import import_module
from pathlib import Path

NAMES = [
    "training",
    "graded",
    "wide",
    "sweep",
    "jobs",
    "pruning",
    "scoring",
    "serving",
    "growth",
    "series",
    "windows",
    "access_log",
    "live",
    "state",
    "page",
    "kitsune",
    "packets",
]


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure speed and memory. Nothing else should be running.")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(NAMES)} (default: all)")
    parser.add_argument("--repeats", type=int, default=3)
    arguments, missed = parser.parse_args(), 0
    if unknown := set(arguments.names) - set(NAMES):
        parser.error(f"there is no benchmark {unknown.pop()}")
    from ocad import InputError

    for name in arguments.names or NAMES:
        print(f"\n{name}", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            try:
                for figure in import_module(f"benchmarks.speed.{name}").measure(Path(folder), arguments.repeats):
                    print(f"  {figure}", flush=True)
                    missed += figure.is_missed
            except InputError as error:
                sys.exit(str(error))
    print(f"\n{missed} target(s) missed, on {os.cpu_count()} cores.")
    sys.exit(1 if missed else 0)


main()
