"""A message's shape: its text, with a mask for each part that is variable by its form.

The loops run over the bytes of an Arrow column, since a regular expression would take several times as long as
reading the log does.
"""

from itertools import pairwise

import numpy as np
import pyarrow as pa

from ocad.compiled import compiled
from ocad.tables.mentions import with_users_as

MASK = "<*>"
LONGEST = 400
"""The bytes of a shape that count."""
MOST_SLOTS = 62
"""Only so many words at the start can be slots."""

_SPACE, _SIGN, _LETTER, _DIGIT, _JOINT = range(5)
_MASK = np.frombuffer(MASK.encode(), np.uint8)
_DOT, _SLASH, _COLON, _BLANK = b"./: "
_BETWEEN_MASKS = tuple(b".,:/=")
_FNV_PRIME = 0x100000001B3


def _classes(joints: bytes) -> np.ndarray:
    classes = np.full(256, _LETTER, np.uint8)
    classes[:128], classes[:33], classes[list(joints)] = _SIGN, _SPACE, _JOINT
    classes[[code for code in range(128) if chr(code).isalpha()]] = _LETTER
    classes[list(b"0123456789*")] = _DIGIT  # so that a mask stays one
    return classes


_CLASSES = np.stack([_classes(b"_-+%$#~<>@./\\"), _classes(b"_-+%$#~<>@")])
"""For a sentence, in which a path is one word. And for a text without spaces, whose words are a path's parts."""


def _packed(words: str) -> np.ndarray:
    return np.sort([int.from_bytes(word.encode()) for word in words.split()])


_VARIABLE_WORDS = _packed(
    "Mon Tue Wed Thu Fri Sat Sun Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec B kB KB MB GB TB KiB MiB GiB TiB"
)
BEFORE_PROGRAMS = "COMMAND command CMD cmd exe"
_BEFORE_PROGRAMS = _packed(BEFORE_PROGRAMS)
"""Which program was run is what such a message says, so its path is no variable."""


def shapes_of(messages: pa.Array) -> pa.Array:
    text, offsets = _bytes_of(messages.fill_null(""))
    room = int(np.minimum(len(_MASK) * np.diff(offsets), LONGEST + len(_MASK)).sum())
    shapes, ends = np.empty(room, np.uint8), np.zeros(len(offsets), np.int32)
    _write_shapes(text, offsets, shapes, ends)
    return _texts(shapes, ends)


def without_users(shapes: pa.Array) -> pa.Array:
    """A user's name is variable too, however few users there are. It takes several times as long to find."""
    return shapes_of(with_users_as(MASK, shapes))


def with_slots(shapes: pa.Array, patterns: np.ndarray, checksums: np.ndarray) -> tuple[pa.Array, np.ndarray]:
    """Each with the slots of its kind masked, and whether it has a kind."""
    text, offsets = _bytes_of(shapes)
    kinds, ends = np.empty(len(_MASK) * len(text), np.uint8), np.zeros(len(offsets), np.int32)
    are_known = np.zeros(len(shapes), bool)
    _write_kinds(text, offsets, patterns, checksums, kinds, ends, are_known)
    return _texts(kinds, ends), are_known


def pieces_of(shape: str) -> list[str]:
    """What stands before its first word, that word, what stands between it and the next, and so on."""
    text, edges = np.frombuffer(shape.encode(), np.uint8), np.empty(2 * LONGEST + 2, np.int64)
    cuts = edges[: 2 * _find_words(text, edges) + 2].tolist()
    return [text[start:end].tobytes().decode() for start, end in pairwise(cuts)]


def checksum_of(kind: str, slots: int) -> int:
    return _checksum(np.frombuffer(kind.encode(), np.uint8), slots)


def _bytes_of(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    _, offsets, content = texts.buffers()
    return np.frombuffer(content, np.uint8), np.frombuffer(offsets, np.int32, len(texts) + 1, 4 * texts.offset)


def _texts(content: np.ndarray, offsets: np.ndarray) -> pa.Array:
    return pa.StringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(content))


# What is variable by its form


@compiled
def _write_shapes(text: np.ndarray, offsets: np.ndarray, shapes: np.ndarray, ends: np.ndarray) -> None:
    for row in range(len(offsets) - 1):
        start, end = offsets[row], offsets[row + 1]
        while start < end and text[start] <= _BLANK:
            start += 1
        while start < end and text[end - 1] <= _BLANK:
            end -= 1
        ends[row + 1] = ends[row] + _write_shape(text[start:end], shapes[ends[row] :])


@compiled
def _write_shape(message: np.ndarray, shape: np.ndarray) -> int:
    """It returns the length. Masks that follow each other are one, so a list may be of any size."""
    classes, at, length, end_of_mask, last_word = _classes_for(message), 0, 0, -1, 0
    while at < len(message) and length < LONGEST - len(_MASK):
        byte = message[at]
        if classes[byte] == _SPACE:
            if shape[length - 1] != _BLANK:
                shape[length], length = _BLANK, length + 1
            at += 1
        elif classes[byte] == _SIGN or (byte == _DOT and _is_stop(message, at, classes)):
            if byte == ord(")") and length > 1 and shape[length - 2] == _BLANK and shape[length - 1] == ord("("):
                length = _append(shape, length, _MASK, 0, len(_MASK))  # they are empty for want of a value
            shape[length], length, at = byte, length + 1, at + 1
            if byte not in _BETWEEN_MASKS:
                end_of_mask = -1
        else:
            end, is_variable, word = _read_word(message, at, classes, _is_among(last_word, _BEFORE_PROGRAMS))
            if is_variable:
                length = end_of_mask = end_of_mask if end_of_mask >= 0 else _append(shape, length, _MASK, 0, len(_MASK))
            else:
                length, end_of_mask = _append(shape, length, message, at, _cut(message, end, at + LONGEST - length)), -1
            at, last_word = end, word
    return length


@compiled
def _read_word(message: np.ndarray, start: int, classes: np.ndarray, is_program: bool) -> tuple[int, bool, int]:
    """Where it ends, whether it is variable, and its bytes as one number if it is short."""
    at, packed, dots, slashes, first_slash, last_dot = start, 0, 0, 0, 0, 0
    has_digit, has_capital, is_address, is_hex, is_named = False, False, False, True, False
    while at < len(message) and classes[message[at]] >= _LETTER:
        byte = message[at]
        if classes[byte] == _DIGIT:
            if at > start and message[at - 1] >= 0x80:  # in a script without spaces, a number is a word of its own
                break
            has_digit = True
        elif classes[byte] == _LETTER:
            if byte >= 0x80 and has_digit:
                break
            has_capital, is_hex = has_capital or byte < ord("a"), is_hex and byte | 0x20 <= ord("f")
        else:
            if byte == _SLASH and not slashes:
                first_slash, is_named = at, at > start and not has_digit and not dots
            if byte == _DOT:
                if _is_stop(message, at, classes):
                    break
                last_dot = at
            dots, slashes, is_hex = dots + (byte == _DOT), slashes + (byte == _SLASH), False
            is_address = is_address or byte == ord("@") or byte == ord("\\")
        at, packed = at + 1, packed << 8 | byte
    if is_program and message[start] == _SLASH:
        return at, False, 0
    if slashes == 1 and is_named and not is_address:  # as in curl/8.5 and read/write
        return (first_slash + 1 if has_digit else at), False, 0
    is_host_or_file = not has_capital and (dots > 1 or (dots == 1 and at - last_dot <= 4))
    if has_digit or slashes or is_address or is_host_or_file:
        return at, True, 0
    if is_hex and (at - start >= 8 or _is_beside_colon(message, start, at)):
        return at, True, 0
    return at, at - start <= 3 and _is_among(packed, _VARIABLE_WORDS), packed if at - start < 8 else 0


@compiled
def _is_beside_colon(message: np.ndarray, start: int, end: int) -> bool:
    """As a group of a MAC or IPv6 address is, and not as a word that ends a phrase."""
    goes_on = end + 1 < len(message) and message[end] == _COLON and message[end + 1] != _BLANK
    return bool(goes_on or (start > 0 and message[start - 1] == _COLON))


@compiled
def _is_stop(message: np.ndarray, at: int, classes: np.ndarray) -> bool:
    """Whether this point joins nothing, since it ends a sentence or is one of a row."""
    is_last = at + 1 == len(message) or classes[message[at + 1]] < _LETTER
    return bool(is_last or message[at + 1] == _DOT or (at > 0 and message[at - 1] == _DOT))


@compiled
def _classes_for(text: np.ndarray) -> np.ndarray:
    for byte in text:
        if byte <= _BLANK:
            return _CLASSES[0]
    return _CLASSES[1]


@compiled
def _is_among(packed: int, words: np.ndarray) -> bool:
    if not packed:
        return False
    for word in words:
        if word >= packed:
            return bool(word == packed)
    return False


@compiled
def _cut(text: np.ndarray, end: int, limit: int) -> int:
    """The end, or the last one within the limit that splits no character."""
    if end <= limit:
        return end
    while text[limit] & 0xC0 == 0x80:
        limit -= 1
    return limit


@compiled
def _append(target: np.ndarray, length: int, source: np.ndarray, start: int, end: int) -> int:
    for at in range(end - start):
        target[length + at] = source[start + at]
    return length + end - start


# What training has found to be variable


@compiled
def _write_kinds(
    text: np.ndarray,
    offsets: np.ndarray,
    patterns: np.ndarray,
    checksums: np.ndarray,
    kinds: np.ndarray,
    ends: np.ndarray,
    are_known: np.ndarray,
) -> None:
    edges, sizes = np.empty(2 * LONGEST + 2, np.int64), patterns[:, 0].copy()
    kind = np.empty(2 * len(_MASK) * LONGEST, np.uint8)
    for row in range(len(offsets) - 1):
        shape = text[offsets[row] : offsets[row + 1]]
        words, length = _find_words(shape, edges), 0
        for pattern in range(np.searchsorted(sizes, words), np.searchsorted(sizes, words, "right")):
            length = _write_kind(shape, edges, words, patterns[pattern, 1], kind)
            checksum = _checksum(kind[:length], patterns[pattern, 1])
            place = np.searchsorted(checksums, checksum)
            are_known[row] = place < len(checksums) and checksums[place] == checksum
            if are_known[row]:
                break
        if are_known[row]:  # a slot beside another mask is one with it
            ends[row + 1] = ends[row] + _write_shape(kind[:length], kinds[ends[row] :])
        else:
            ends[row + 1] = _append(kinds, ends[row], shape, 0, len(shape))


@compiled
def _find_words(shape: np.ndarray, edges: np.ndarray) -> int:
    """It returns their number. `edges` gets the shape's start, each word's start and end, and the shape's end."""
    classes, count, edges[0] = _classes_for(shape), 1, 0
    for at in range(len(shape)):
        is_in_word = classes[shape[at]] >= _LETTER and not (shape[at] == _DOT and _is_stop(shape, at, classes))
        if is_in_word == (count % 2 == 1):
            edges[count], count = at, count + 1
    edges[count] = edges[count + 1 - count % 2] = len(shape)
    return count // 2


@compiled
def _write_kind(shape: np.ndarray, edges: np.ndarray, words: int, slots: int, kind: np.ndarray) -> int:
    length = done = 0
    for word in range(min(words, MOST_SLOTS)):
        if slots >> word & 1:
            length = _append(kind, _append(kind, length, shape, done, edges[2 * word + 1]), _MASK, 0, len(_MASK))
            done = edges[2 * word + 2]
    return _append(kind, length, shape, done, len(shape))


@compiled
def _checksum(kind: np.ndarray, slots: int) -> int:
    """FNV-1a. The slots count too, since a plain word fits only those, and not the mask of a number."""
    checksum = (slots + 1) * _FNV_PRIME
    for byte in kind:
        checksum = (checksum ^ byte) * _FNV_PRIME
    return checksum
