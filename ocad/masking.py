"""What a secret is, and the mask that stands for it wherever ocad shows or stores a user's text.

Masking a text twice changes nothing more. Every pattern takes linear time, since anyone can write into a log.
"""

import hashlib
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pyarrow as pa

Span = tuple[int, int]

_MASK = re.compile(r"masked-[0-9a-f]{12}")
_LONGEST_NAME = 80
_DECODINGS = 2  # a referrer can hold a redirect, which holds a query

# These two are matched against a name's words. The last decides: `token_type` and `secretId` are about a secret.
_SECRET_NAME = re.compile(
    r"""(?: pass\ ?(?:word|wd|phrase|code) | pwd | secrets? | token | cookies? | credentials? | authori[sz]ation
        | (?:access|api|auth|refresh|session)\ ?tokens | (?:php|j)\ ?sess(?:ion)?\ ?id
        | (?:api|access|secret|private|signing|encryption|master|licen[sc]e|shared)\ ?keys?
        | \b(?:app|auth|consumer|priv|session|subscription)\ ?key
        | (?:^|\b(?:admin|auth|db|ftp|login|mail|mysql|proxy|redis|root|smtp|user)\ ?)pass
        | \b(?:bearer|creds|cv[cv]|jwt|t?otp|pin|psk|pw) )
    (?:\ ?(?:\d|b64|base|binary|confirm|confirmation|data|hash|header|hex|new|old|plain|raw|string|text|values?))*$
    | \bcookies\ (?!count|enabled)""",
    re.X,
)
_MEASURE_NAME = re.compile(r"^(?:count|has|is|max|min|n|num|total) |\b(?:completion|of|per|prompt) ")
_DOUBTFUL_NAME = re.compile(r"(?:key|sig|signature|auth|session|sess(?:ion)?_?id)$|^(?:code|sid|ticket)$", re.I)
"""In a URL's query, these name a secret if their value looks drawn at random."""
_RANDOM = re.compile(
    r"(?=[\w%+/.~-]*?\d)(?=[\w%+/.~-]*?[a-z])([\w%+/]{20,}+=++|(?:[\w%+~-]|\.(?=\w{8})){12,}+(?![/.]))", re.I
)
_NO_SECRET = re.compile(rf"\W{{0,2}}|\W?(?:n/?a|nan|null|none)\W?|\\n|[01tf]|true|false|yes|no|{_MASK.pattern}", re.I)
_DIRECTORY = re.compile(r"""["']?(?:[/~]|[A-Z]:\\)""")

_NAMED = re.compile(
    r"""(?<![\w.\[\]-]) (?P<name>[\w.\[\]-]++)
    (?: ["'],\ ?["'][Vv]alue["']:\ *+           # {"name": "token", "value": "x"}
      | ["']\ *+(?:=>|[:=])\ *+ | =>?(?!\ ) | \ ++=>?\ *+
      | (?P<colon>:\ *+) | (?P<tag>>) | (?P<space>\ ++|["'],\ ?) )""",
    re.X,
)
_ENCLOSED = r""" "((?:[^"\\]|\\.)*+) | '((?:[^'\\]|\\.)*+) | \[([^\]]*+) | \{([^}]*+) """
_SCHEME = r"(?i:(?:apikey|basic|bearer|digest|negotiate|ntlm|token)[ +])?"
_LETTER = r"""(?!\\"|\\u0026)[^\s"]"""
_GOES_ON = r"(?! [&;,?][\w.%\[\]-]{1,64}+= | [;,')\]}]{1,4}+(?:[\s\"]|$) )"  # to another pair, or to the end
_VALUE = re.compile(rf"{_ENCLOSED} | {_SCHEME}((?:{_GOES_ON}{_LETTER})*+)", re.X | re.S)
_QUERY_VALUE = re.compile(rf'"([^"&]*+)"|((?:(?!&){_LETTER})*+)')
_COOKIES = re.compile(rf"{_ENCLOSED} | ((?:;\ |{_LETTER})*+)", re.X | re.S)
_ELEMENT = re.compile(r"([^<]*+)")

_SELF_EVIDENT = re.compile(
    r"""://[^\s/:@"]*+:(?!\d++[?\#,])([^\s/"]+)@ | ://(?=[\w-]*?\d)([\w-]{20,}+)@
    | \b[Bb]earer[ +](?![A-Za-z][a-z]*+(?![\w+/=-]))(\w[\w.~+/=-]{7,}+)
    | \bBasic[ +](?![A-Za-z][a-z]*+\b)((?:[A-Za-z0-9+/][A-Za-z0-9+/][A-Za-z0-9+/=]{2}){2,}+)(?!\w)
    | (?<![\w-])(eyJ[\w-]{5,}+(?:\.[\w-]++)++)
    | (?<![\w-])((?:gh[opsur]_|github_pat_|glpat-|xox[abprs]-|[sr]k_(?:live|test)_|sk-(?=[\w-]{32})|AIza)[\w-]{16,}+)
    | PRIVATE\ KEY(?:\ BLOCK)?-----((?:(?!-----END).){16,}+)
    | (?<!\S)(?:-u|--user)[ =]["']?[^\s:]++:(?!\d++(?!\S))([^\s"']++)
    | \bsshpass\ -p\ ?(\S++) | \bmysql\w{0,8}\ (?:[^\s;|]{1,64}+\ ){0,8}?-p(\S++)""",
    re.X | re.S,
)
_ESCAPE = re.compile(r"""(?:%|\\x|\\u00)([0-7][0-9a-fA-F])|\\(["'/\\])""")

_SIGN = (
    r"(?i:(?:pass|pw|secret|token|cookie|cred|auth|key|sess|sig|code|sid|ticket|bearer|cv[cv]|jwt|otp|pin|psk)"
    r"""[\w.\[\]-]* *[=:>"'\\%]|-[\w.-]*(?:pass|pw|secret|token|cookie|cred|auth|key|sess|bearer|jwt|otp|pin|psk|cv)"""
    r"[\w.\[\]-]* |%(?:25)?(?:40|[46][1-9a-f]|[57][0-9a])|bearer|private(?: |%20)key)"
    r"|:\\?/\\?/[^\s/]*@|Basic[ +%]|eyJ[\w-]*\.|gh[opsur]_|github_pat_|glpat-|xox[abprs]-|[sr]k_(?:live|test)_"
    r"|sk-[\w-]{32}|AIza|-u[ =%\\]|--user|sshpass|mysql.*-p"
)
"""Each text with a secret in it has one of these. Arrow looks for them, so that Python sees few cells."""


def mask(secret: str) -> str:
    """The same in every run, so that rules, verdicts and detectors can name a secret by it."""
    if _MASK.fullmatch(secret):
        return secret
    return "masked-" + hashlib.blake2s(secret.encode(errors="backslashreplace"), digest_size=6).hexdigest()


def has_mask(text: str) -> bool:
    return bool(_MASK.search(text))


def is_secret(name: str) -> bool:
    """Whether a column or a key of this name holds secrets."""
    return _is_secret(name[-_LONGEST_NAME:])


@lru_cache(maxsize=1 << 14)
def _is_secret(name: str) -> bool:
    words = " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d", name)).lower()
    return bool(_SECRET_NAME.search(words)) and not _MEASURE_NAME.search(words)


def masked(text: str, column: str = "") -> str:
    """A cell of that column, or any other text, with a mask for each secret."""
    cell = text.strip()
    if is_secret(column) and not _NO_SECRET.fullmatch(cell) and not _is_directory(column, cell):
        return mask(cell)
    spans: list[Span] = []
    for start, end in sorted(_secrets(text, _DECODINGS)):
        if spans and start <= spans[-1][1]:
            spans[-1] = spans[-1][0], max(end, spans[-1][1])
        else:
            spans.append((start, end))
    parts, done = [], 0
    for start, end in spans:
        parts += [text[done:start], mask(text[start:end])]
        done = end
    return "".join([*parts, text[done:]])


def masked_cells(cells: "pa.Array", column: str) -> "pa.Array":
    """`masked` for a column of text."""
    import pyarrow as pa  # every command imports this module, even for --help
    import pyarrow.compute as pc

    if not is_secret(column):
        whole = pc.binary_join(pa.ListArray.from_arrays([0, len(cells)], cells.fill_null("")), "\n")
        if not pc.match_substring_regex(whole, _SIGN)[0].as_py():
            return cells
    coded = cells.dictionary_encode()
    texts = coded.dictionary
    are_suspect = pc.or_(pc.match_substring_regex(texts, _SIGN), is_secret(column))
    masks = pa.array([masked(text, column) for text in texts.filter(are_suspect).to_pylist()], pa.string())
    return pc.replace_with_mask(texts, are_suspect, masks).take(coded.indices)


def _is_directory(name: str, start: str) -> bool:
    """A shell calls its working directory PWD."""
    return name.lower().rpartition(".")[2] in ("pwd", "oldpwd") and bool(_DIRECTORY.match(start))


def _secrets(text: str, decodings: int) -> Iterator[Span]:
    yield from _named_secrets(text)
    for found in _SELF_EVIDENT.finditer(text):
        if not _MASK.fullmatch(found[found.lastindex or 0].rstrip(".")):
            yield found.span(found.lastindex or 0)
    if decodings and _ESCAPE.search(text):
        decoded, places = _decoded(text)
        yield from ((places[start], places[end]) for start, end in _secrets(decoded, decodings - 1))


def _named_secrets(text: str) -> Iterator[Span]:
    position = 0
    while pair := _NAMED.search(text, position):
        name, position = pair["name"], pair.end()
        before = text[pair.start() - 1] if pair.start() else " "
        found = None
        if is_secret(name):
            form = _form_of_value(pair, before)
            found = form.match(text, position) if form else None
        elif before in "?&;" and pair[0].endswith("=") and _DOUBTFUL_NAME.search(name):
            found = _RANDOM.match(text, position)
        if found and not _NO_SECRET.fullmatch(found[found.lastindex or 0]):
            position = found.end()
            yield found.span(found.lastindex or 0)


def _form_of_value(pair: re.Match[str], before: str) -> re.Pattern[str] | None:
    """None where a secret's name is only mentioned, as in `Failed password for root` or `/etc/passwd: denied`."""
    name, after = pair["name"], pair.string[pair.end() : pair.end() + 4]
    if pair["tag"]:
        return _ELEMENT if before == "<" else None
    if pair["space"]:
        is_flag = name.startswith("-") and not name.startswith("--no-") and not after.startswith("-")
        return _VALUE if is_flag or (after.startswith("'") and pair["space"].isspace()) else None
    if pair["colon"] and (before in "/:" or name == "passwd"):
        return None
    if before in "?&":
        return _QUERY_VALUE
    if _is_directory(name, after):
        return None
    return _COOKIES if "cookie" in name.lower() else _VALUE


def _decoded(text: str) -> tuple[str, list[int]]:
    """Without the escapes of URLs and of JSON, and where each of its characters and its end are in `text`."""
    places: list[int] = []
    done = 0
    for escape in _ESCAPE.finditer(text):
        places += range(done, escape.start() + 1)
        done = escape.end()
    places += range(done, len(text) + 1)
    return _ESCAPE.sub(lambda escape: escape[2] or chr(int(escape[1], 16)), text), places
