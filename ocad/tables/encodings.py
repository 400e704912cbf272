"""Which encoding a file has. chardet says, once for each file."""

import codecs
import io
import logging
import re
from itertools import islice

from ocad.tables.options import ReadOptions

_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
_JUDGED_WORDS = 200
_OF_NO_LANGUAGE = re.compile(rb"[A-Za-z]{0,3}[\x80-\xff][A-Za-z]{0,2}[0-9]*")  # as a currency's sign or a unit is

log = logging.getLogger(__name__)


def is_wide(start: bytes) -> bool:
    """UTF-16 and UTF-32 always have NUL bytes in a table."""
    return b"\0" in start[: io.DEFAULT_BUFFER_SIZE]


def encoding_of(text: bytes, source: str, options: ReadOptions, is_start_of_wide: bool = False) -> str:
    """`text` is the first part of the file that is not plain ASCII."""
    import chardet

    pages: tuple[str, ...]
    if is_start_of_wide:
        sample, pages = text[: io.DEFAULT_BUFFER_SIZE], ()
    else:
        sample, pages = _words_beyond_ascii(text), options.conventions.code_pages
    found = chardet.detect(
        sample,
        include_encodings=(*_UNICODE, *pages),
        no_match_encoding="utf-8",
        empty_input_encoding="cp1252",
        compat_names=False,
    )
    encoding = codecs.lookup(found["encoding"] or "utf-8").name
    if encoding not in _UNICODE:
        log.warning("%s is not all UTF-8, and is read as %s (%sencoding= decides).", source, encoding, options.section)
    return encoding


def _words_beyond_ascii(text: bytes) -> bytes:
    """chardet's models are of prose. In a table, the digits and one value's repeats would drown the few letters."""
    words: dict[bytes, None] = {}
    for found in islice(re.finditer(rb"[\x80-\xff][0-9@-\xff]*", text), _JUDGED_WORDS):
        letters_before = re.split(rb"[^A-Za-z]", text[max(found.start() - 20, 0) : found.start()])[-1]
        words[letters_before + found[0]] = None
    return b"".join(word + b" " for word in words if not _OF_NO_LANGUAGE.fullmatch(word))
