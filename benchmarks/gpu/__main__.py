import argparse
import logging
import sys
import tempfile
import time
from itertools import chain
from pathlib import Path

import torch

from benchmarks.gpu import agreement, paths, throughput
from benchmarks.gpu.bench import Bench
from ocad import InputError


def main() -> None:
    parser = argparse.ArgumentParser(description="Check ocad on the first visible GPU, with NSL-KDD.")
    parser.add_argument("--only", choices=["agreement", "paths", "throughput"])
    only, start = parser.parse_args().only, time.perf_counter()
    if not torch.cuda.is_available():
        sys.exit(f"torch {torch.__version__} can use no GPU here. Check the driver and CUDA_VISIBLE_DEVICES.")
    logging.getLogger("ocad").setLevel(logging.ERROR)
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, {torch.get_num_threads()} threads\n")
    parts, missed = {"agreement": agreement.measure, "paths": paths.measure, "throughput": throughput.measure}, 0
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder))
        try:
            for figure in chain.from_iterable(part(bench) for name, part in parts.items() if only in (None, name)):
                print(figure, flush=True)
                missed += figure.is_missed
        except InputError as error:
            sys.exit(str(error))
    print(f"\n{missed} check(s) failed, in {time.perf_counter() - start:.0f} s.")
    sys.exit(1 if missed else 0)


main()
