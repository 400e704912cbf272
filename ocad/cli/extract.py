"""`ocad-extract`."""

import sys
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
from pyarrow.types import is_primitive

from ocad.cli.arguments import Items, keyword_command, load_detector, refuse_overwriting
from ocad.cli.console import Exit
from ocad.errors import InputError
from ocad.features.packets import CONTEXT, Jitter, PacketFeatures
from ocad.masking import is_secret
from ocad.packets.columns import FEATURES, MAX_STREAMS
from ocad.settings import Count
from ocad.tables import Chunk, ReadOptions, find_files, read_chunks
from ocad.tables.formats.captures import frame_chunks, is_capture
from ocad.tables.names import find_columns
from ocad.tables.streams import open_stream
from ocad.tables.writer import table_writer
from ocad.threads import without_pauses


def run(
    *,
    input: Items,
    output: Path,
    jitter: Jitter = "published",
    context: bool = False,
    max_streams: Count = MAX_STREAMS,
    detector: Path | None = None,
    keep: Items | None = None,
) -> Exit:
    """Turn packet captures into the 115 columns of the Kitsune Network Attack Dataset, a row for each packet.

    Keys:
      input=CAPTURE      pcap or pcapng, also gzipped; a list or a quoted glob of rotated files; or - for a pipe
      output=FILE        .csv, .tsv, .csv.gz or .parquet; or - for standard output
      jitter=published   a channel's first gap is the Unix time, as in the data set; relative makes it 0
      context=false      true adds each packet's time, addresses and ports, and warming_up
      max_streams=100000 of each kind; past that, the longest silent are forgotten
      detector=PATH      instead, write the windows or features that this detector makes of any log or table
      keep=[COLUMN,...]  with detector, columns whose secrets are not masked

    Examples:
      ocad-extract input=traffic.pcap output=features.csv
      ocad-extract input='ring/*.pcapng.gz' output=features.parquet jitter=relative
      ocad-extract detector=office input=logs/tuesday output=windows.csv
    """
    paths = find_files(input)
    refuse_overwriting([output], paths)
    if detector:
        return _write_features(detector, paths, output, keep or [])
    names = [*FEATURES, *CONTEXT] if context else FEATURES
    packets = 0
    with table_writer(output) as write:
        for chunk in PacketFeatures(jitter, max_streams)(_frames(paths)):
            write(chunk.batch.select(names))
            packets += len(chunk)
        if not packets:
            write(pa.record_batch({name: pa.array([], pa.float64()) for name in names}))
    print(f"Extracted {packets:,} packets.", file=sys.stderr)
    return Exit.DONE


def _write_features(path: Path, paths: list[Path], output: Path, keep: list[str]) -> Exit:
    detector = load_detector(path, None)
    if not detector.stage.features:
        raise InputError(
            f"{path} has no windows, and takes its columns as they are. To extract packets, leave out detector."
        )
    options, rows = detector.like_training(ReadOptions()), 0
    names = detector.encoder.layout
    plain = {*detector.encoder.units, *detector.reader.units, *find_columns("keep", keep, names, str(path))}
    with table_writer(output) as write:
        for chunk in detector.stage(read_chunks(paths, options)):
            chunk = chunk.renamed({name: name for name in names})
            texts = [each.name for each in chunk.batch.schema if is_secret(each.name) or not is_primitive(each.type)]
            write(chunk.without_secrets(set(texts) - plain).batch)
            rows += len(chunk)
    print(f"Extracted {rows:,} {detector.stage.grain.noun}.", file=sys.stderr)
    return Exit.DONE


def _frames(paths: list[Path]) -> Iterator[Chunk]:
    for path in paths:
        with open_stream(path) as stream:
            if not is_capture(stream.magic):
                raise InputError(f"{stream.name} is not a pcap or pcapng capture. Wireshark can save others as one.")
            yield from without_pauses(frame_chunks(stream))


main = keyword_command(run)
