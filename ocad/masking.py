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
_OF_A_KIND = re.compile(r"<\*>\W*")  # what stands for a variable part of a message
_LONGEST_NAME = 80
_DECODINGS = 2  # a referrer can hold a redirect, which holds a query

# These are matched against a name's words. The last decides: `token_type` and `secretId` are about a secret.
_SECRET_NAME = re.compile(
    r"""(?: pass\ ?(?:word|wd|phrase|code) | pwd | secrets? | token | cookies? | credentials? | authori[sz]ation
        | (?:access|api|auth|refresh|session)\ ?tokens | (?:php|j)\ ?sess(?:ion)?\ ?id
        | (?:api|access|secret|private|signing|encryption|master|licen[sc]e|shared)\ ?keys?
        | \b(?:app|auth|consumer|priv|session|subscription)\ ?key
        | (?:^|\b(?:admin|auth|db|ftp|login|mail|mysql|proxy|redis|root|smtp|user)\ ?)pass
        | \b(?:bearer|creds|cv[cv]|jwt|t?otp|pin|psk|pw) )
    (?:\ ?(?:\d|b64|base|binary|confirm|confirmation|data|hash|header|hex|new|old|plain|raw|string|text|values?))*$""",
    re.X,
)
_MEASURE_NAME = re.compile(r"^(?:count|has|is|max|min|n|num|total) |\b(?:completion|of|per|prompt) ")
_DESCRIBING_NAME = re.compile(
    r"""\b(?: (?:account|client|key|tenant|user)\ id | arn | (?:user)?name | user | role | issuer
        | at | created | date | expir\w+(?:\ in|\ on)? | time | count | length | version
        | action | decision | domain | method | path | reason | result | scopes? | source | status | type )$""",
    re.X,
)
"""All that is nested under a secret's name is secret, but for these, which say who, when and what for."""
_DOUBTFUL_NAME = re.compile(r"(?:key|sig|signature|auth|session|sess(?:ion)?_?id)$|^(?:code|sid|ticket)$", re.I)
"""Before `=`, these name a secret if their value looks drawn at random."""
_RANDOM = re.compile(
    r"(?=[\w%+/.~-]*?\d)(?=[\w%+/.~-]*?[a-z])([\w%+/]{20,}+=++|(?:[\w%+~-]|\.(?=\w{8})){12,}+(?![/.]))", re.I
)
_OUTCOME = (
    r"true|false|yes|no|on|off|ok|pass(?:ed)?|fail(?:ed|ure)?|success(?:ful)?|error|(?:in)?valid|(?:en|dis)abled"
    r"|accepted|allow(?:ed)?|approved|granted|declined|denied|deny|refused|rejected"
    r"|expired|missing|pending|required|retest|skipped|unknown"
)
_NO_SECRET = re.compile(
    rf"\s*+\W{{0,2}}|\W?(?:n/?a|nan|null|none)\W?|\\n|{_OF_A_KIND.pattern}|[01tfyn]|{_OUTCOME}|{_MASK.pattern}", re.I
)
_SENTENCE = re.compile(r"[A-Za-z][a-z_]*+(?:[()]| [a-z]++(?!=))")
_DIRECTORY = re.compile(r"""["']?(?:[/~]|[A-Z]:\\)""")

_NAMED = re.compile(
    r"""(?<![\w.\[\]-]) (?P<name>[\w.\[\]-]++)
    (?: ["'],\ ?["'][Vv]alue["']:\ *+           # {"name": "token", "value": "x"}
      | (?:["'][ \t]*+(?:=>|[:=]) | [ \t]++=>?) [ \t]*+
      | =>?(?:[ \t]++(?![\w.-]++=[^\s=]))?+     # `password= user=ann` has none
      | (?P<colon>:[ \t]*+) | (?P<space>\ ++|["'],\ ?|,(?!\ )) )  # a list's items are joined by commas""",
    re.X,
)
_ELEMENT = re.compile(r"<(?:[\w.-]++:)?([\w.-]++)(?:\s[^<>]*+)?(?<!/)>([^<]*+)")
_ENCLOSED = r""" "((?:[^"\\]|\\.)*+) | '((?:[^'\\]|\\.)*+) | \[([^\]]*+) | \{([^}]*+) """
_SCHEME = r"(?i:(?:apikey|basic|bearer|digest|negotiate|ntlm|token)[ +])"
_LETTER = r"""(?!\\"|\\u0026)[^\s"]"""
_GOES_ON = r"(?! [&;,?][\w.%\[\]-]{1,64}+= | ,--\w | [;,')\]}]{1,4}+(?:[\s\"]|$) )"  # to another pair, or to the end
_VALUE = re.compile(rf"{_ENCLOSED} | {_SCHEME}?((?:{_GOES_ON}{_LETTER})*+)", re.X | re.S)
_QUERY_VALUE = re.compile(rf'"([^"&]*+)"|((?:(?!&){_LETTER})*+)')
_PARAMETERS = rf"""(?: ="(?![\s,;}}\]])[^"]*+" | ;\  | ,\ (?=[\w-]++=) | {_LETTER} )*+"""
_HEADER = re.compile(
    rf"""{_ENCLOSED} | {_SCHEME}({_PARAMETERS})
    | ( (?: (?!(?i:{_OUTCOME})\ |{_MASK.pattern}) [A-Za-z]++\d?(?:-\w++)*+\ (?={_LETTER}) )? {_PARAMETERS} )""",
    re.X | re.S,
)
"""Of cookies or of an authorization. A first word may be any scheme or the secret itself, so it is masked too."""

_SELF_EVIDENT = re.compile(
    r"""://[^\s/:@"\[]*+:(?!\d++[/?\#,])([^\s/"]+|[^\s@"]{1,128}+)@ | ://(?=[\w-]*?\d)([\w-]{20,}+)@
    | \b[Bb]earer[ +](?![A-Za-z][a-z]*+(?![\w+/=-]))(\w[\w.~+/=-]{7,}+)
    | \bBasic[ +](?![A-Za-z][a-z]*+\b)((?:[A-Za-z0-9+/][A-Za-z0-9+/][A-Za-z0-9+/=]{2}){2,}+)(?!\w)
    | (?<![\w-])(eyJ[\w-]{5,}+(?:\.[\w-]++)++)
    | (?<![\w-])((?:gh[opsur]_|github_pat_|glpat-|xox[abprs]-|[sr]k_(?:live|test)_|sk-(?=[\w-]{32})|AIza)[\w-]{16,}+)
    | PRIVATE\ KEY(?:\ BLOCK)?-----((?:(?!-----END).){16,}+)
    | (?<![^\s,])(?:-u|--user)[ =,]["']?[^\s:,]++:(?!\d++(?![^\s,]))([^\s"']++)
    | \bsshpass[ ,]-p[ ,]?(\S++) | \bmysql\w{0,8}[ ,](?:[^\s;|,]{1,64}+[ ,]){0,8}?-p(\S++)""",
    re.X | re.S,
)
_ESCAPE = re.compile(r"""(?:%|\\x|\\u00)([0-7][0-9a-fA-F])|\\(["'/\\])""")

_STEM = "(?:pass|pw|secret|token|cookie|cred|auth|key|sess|sig|code|sid|ticket|bearer|cv[cv]|jwt|otp|pin|psk)"
_SIGN = (
    rf"""(?i:{_STEM}[\w.\[\]-]*[ \t]*[=:>"'\\%]|[-<][\w.:-]*{_STEM}[\w.\[\]-]*[\s,]"""
    r"|%(?:25)?(?:40|[46][1-9a-f]|[57][0-9a])|bearer|private(?: |%20)key)"
    r"|:\\?/\\?/\S*@|Basic[ +%]|eyJ[\w-]*\.|gh[opsur]_|github_pat_|glpat-|xox[abprs]-|[sr]k_(?:live|test)_"
    r"|sk-[\w-]{32}|AIza|-u[ =,%\\]|--user|sshpass|mysql.*-p"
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
    return _is_secret(name[-_LONGEST_NAME:], is_nested=True)


@lru_cache(maxsize=1 << 14)
def _is_secret(name: str, is_nested: bool) -> bool:
    words = _words(name)
    if _SECRET_NAME.search(words) and not _MEASURE_NAME.search(words):
        return True
    if not is_nested or _DESCRIBING_NAME.search(words):
        return False
    return any(_is_secret(parent, is_nested=False) or _words(parent) == "tokens" for parent in name.split(".")[:-1])


def _words(name: str) -> str:
    return " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d", name)).lower()


def masked(text: str, column: str = "") -> str:
    """A cell of that column, or any other text, with a mask for each secret."""
    cell = text.strip()
    if is_secret(column) and not _NO_SECRET.fullmatch(cell) and not _is_directory(column, cell):
        return mask(cell)
    spans: list[Span] = []
    for start, end in sorted(_secrets(text, _DECODINGS)):
        if _OF_A_KIND.fullmatch(text, start, end):
            continue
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
    for found in _ELEMENT.finditer(text):
        if is_secret(found[1]) and not _NO_SECRET.fullmatch(found[2]):
            yield found.span(2)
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
        if _is_secret(name[-_LONGEST_NAME:], is_nested=not pair["colon"]):  # `token.go:45` is no path of keys
            form = _form_of_value(pair, before)
            found = form.match(text, position) if form else None
        elif pair[0].endswith("=") and _DOUBTFUL_NAME.search(name):
            found = _RANDOM.match(text, position)
        if found and not _NO_SECRET.fullmatch(found[found.lastindex or 0]):
            position = found.end()
            yield found.span(found.lastindex or 0)


def _form_of_value(pair: re.Match[str], before: str) -> re.Pattern[str] | None:
    """None where a secret's name is only mentioned, as in `Failed password for root` or `/etc/passwd: denied`."""
    name, after = pair["name"], pair.string[pair.end() : pair.end() + 4]
    if pair["space"]:
        is_flag = name.startswith("-") and not name.startswith("--no-") and not after.startswith("-")
        return _VALUE if is_flag or (after.startswith("'") and pair["space"].isspace()) else None
    if pair["colon"]:
        is_in_path = before == "/" or (before == ":" and pair["colon"] == ":")
        is_the_program = name == "passwd" and _SENTENCE.match(pair.string, pair.end())
        if is_in_path or is_the_program:
            return None
    if before in "?&":
        return None if pair[0][-1].isspace() else _QUERY_VALUE
    if _is_directory(name, after):
        return None
    return _HEADER if re.search("cookie|authori", name, re.I) else _VALUE


def _decoded(text: str) -> tuple[str, list[int]]:
    """Without the escapes of URLs and of JSON, and where each of its characters and its end are in `text`."""
    places: list[int] = []
    done = 0
    for escape in _ESCAPE.finditer(text):
        places += range(done, escape.start() + 1)
        done = escape.end()
    places += range(done, len(text) + 1)
    return _ESCAPE.sub(lambda escape: escape[2] or chr(int(escape[1], 16)), text), places
