import base64
import gzip
import html
import json
import re
import shlex
import time
from dataclasses import asdict
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pyarrow as pa
import pytest
from safetensors import safe_open

from ocad.compat.inputs import upgraded_encoder, upgraded_stage
from ocad.encoding import Column
from ocad.encoding.stored import encoder_from_json, encoder_to_json
from ocad.export.graph import to_onnx
from ocad.features.stored import stage_from_json, stage_to_json
from ocad.masking import mask, masked, masked_cells
from ocad.tables import Role, Table
from ocad.tables.cells import GAPS
from ocad.tables.roles import find_roles
from tests.making import QUICK, connections, flows, readings, requests, scan, train_detector
from tests.running import ROOT, read_scores
from tests.tables.making import TRAIN

SECRET = "Zq9hunter2Zq9x"
MARK = re.compile("Zq9")  # in every planted secret, and so near its start that one which is cut short still has it
KEYS = [f"Zq9key{letter * 6}" for letter in "abcdefghijklm"]


def both_ways(text, column="message"):
    """Arrow's first look must not miss what Python would mask."""
    cells = masked_cells(pa.array(["plain", None, text, text])[1:], column).to_pylist()
    assert cells == [None, masked(text, column), masked(text, column)]
    assert masked(cells[1], column) == cells[1]
    return cells[1]


@pytest.mark.parametrize(
    "name",
    """sessionToken responseElements.credentials.sessionToken cs(Cookie) http_cookie cookies.theme Authorization
    headers.authorization.0 api_key X-API-Key APIKey pwd PGPASSWORD password2 password_hash user[pass] client_secret
    SecretString secretAccessKey private_key JSESSIONID db_pass otp csrfmiddlewaretoken
    password.current credentials.key tokens.access body.credentials.aws.key cookies.session_id""".split(),
)
def test_a_column_is_secret_by_its_name_in_any_spelling(name):
    assert re.fullmatch(r"masked-[0-9a-f]{12}", both_ways(SECRET, name))
    assert both_ways(f" {SECRET} ", name) == both_ways(SECRET, name) != both_ways(SECRET + "2", name)


@pytest.mark.parametrize(
    "name",
    """total_tokens failed_password_count key requestParameters.key customer_key token_type secretId accessKeyId
    credentials.expiration bypass first_pass shipping monkey has_password cost_per_token prompt_token signature author
    AuthenticationMethod session_id cookies_sold credentials.accessKeyId credentials.user token.expires_at
    total_tokens.cached""".split(),
)
def test_a_name_that_only_speaks_of_secrets_is_none(name):
    assert both_ways(SECRET, name) == SECRET


def test_gaps_flags_and_outcomes_in_a_secret_column_stay():
    for cell in (*GAPS, "NULL", "true", "0", "OK", "FAIL", "declined"):
        assert both_ways(cell, "password") == cell


@pytest.mark.parametrize(
    "form",
    [
        "/login?user=ann&token=@&next=/",
        "/a?id=1'%20OR%201=1--&api_key=@&q=<script>",
        "/a?user%5Bpassword%5D=@&b=1",
        "/a?%74oken=@",
        "/maps?key=@&zoom=3",
        "/callback?code=@&state=1",
        "/shop;jsessionid=@?id=1",
        "https://a.example/?next=%2Fb%3Faccess_token%3D@%26id%3D7&lang=en",
        "/a?next=%252Fb%253Ftoken%253D@%2526id%253D7",
        "/a?body=%7B%22password%22%3A%22@%22%7D",
        r"/a?b=1\u0026token=@\u0026c=2",
        '{"user": "ann", "password": "@", "tries": 3}',
        r'{"body": "{\"apiKey\":\"@\",\"id\":1}"}',
        r"{\x22secret\x22:\x22@\x22}",
        "[{'sessionToken': '@'}]",
        '[{"name": "Authorization", "value": "@"}]',
        '{"pin":@,"id":1}',
        "<user>ann</user><password>@</password>",
        "login user=ann password=@ ok",
        "login (password=@), ok",
        "Server=db;Password=@;Port=5",
        "password = @ in the file",
        "X-Api-Key: @ refused",
        "Cookie: @ refused",
        "Authorization: Bearer @",
        "sent Bearer @ twice",
        "postgres://ann:@\0db.example:5432/shop",
        "backup --password @ --host db",
        "backup --api-key=@ --host db",
        '["backup", "--token", "@", "-v"]',
        "curl -u ann:@ http://a.example",
        "mysql -u root -p@ shop",
        "ALTER USER ann PASSWORD '@'",
        "backup,--password,@,--host,db",
        "curl,-u,ann:@",
        "mysql,-u,root,-p@",
        "INFO:root:password: @",
        "password= @ ok",
        "passwd: @ ok",
        "password:\t@",
        "login sessionid=@ ok",
        "set credentials.key=@ ok",
        "<wsse:Password>@</wsse:Password> ok",
        '<Password Type="text">@</Password>',
        '<db password="@">shop</db>',
    ],
)
def test_a_secret_inside_text_is_masked_and_all_else_stays(form):
    text, expected = (form.replace("@", each).replace("\0", "@") for each in (SECRET, mask(SECRET)))
    assert both_ways(text) == expected


@pytest.mark.parametrize(
    ("form", "secret"),
    [
        ("sent Basic {} twice", "YW5uOmh1bnRlcjI="),
        ("/verify/{} 200", "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.c2lnbg"),
        ("-----BEGIN RSA PRIVATE KEY-----{}-----END RSA PRIVATE KEY-----", "\nMIIBOgIBAAJBAKj34\nGkxFhD90vcNLYL\n"),
        ("clone with {}.", "ghp_" + "a1" * 18),
        ('password="{}" ok', r"two words \" and more"),
        ("password={} ok", "a&b;c,d"),
        ("Cookie: {} refused", "theme=dark; sid=77"),
        ('{{"token": "{}', "cut off"),
        ("Authorization: {} refused", "Splunk 12ab-34cd"),
        ('curl -H "Authorization: {}" "a.example"', "Api-Key YWJjZA=="),
        ("Authorization: {} refused", "AWS4-HMAC-SHA256 Credential=AKIA/2020, SignedHeaders=host, Signature=0a1b"),
        ("Authorization: Digest {} refused", 'realm="our shop", response="0a1b"'),
        ("Cookie: {} refused", 'a="77"; sid=78'),
        ("https://bob:{}@a.example/to/ann@b.example", "a/b"),
    ],
)
def test_a_secret_is_masked_to_its_end(form, secret):
    assert both_ways(form.format(secret)) == form.format(mask(secret))


@pytest.mark.parametrize(
    "text",
    [
        "Failed password for root from 203.0.113.9 port 22 ssh2",
        "ann : TTY=pts/0 ; PWD=/home/ann ; USER=root ; COMMAND=/usr/bin/passwd bob",
        "pam_unix(passwd:chauthtok): password changed for ann",
        "cat: /etc/passwd: Permission denied",
        "/item?id=1%20UNION%20SELECT%20password%20FROM%20users--",
        "/get?file=../../etc/passwd&key=photos/2024/a1b2c3d4e5f6.jpg&code=404",
        "/a?code=1'%20OR%20'1'='1234567890",
        '{"key": "a1b2c3d4e5f6a7b8", "total_tokens": 812, "hasPassword": "maybe", "secret": null}',
        "arn:aws:secretsmanager:us-east-1:123456789012:secret:billing",
        "Bearer authentication failed, as did Basic authentication",
        "psql --no-password shop",
        "docker run -u 1000:1000 app",
        "http://a.example:8080?from=ann@b.example",
        "http://a.example:8080/ann@b.example",
        "passwd: password updated successfully",
        "login password= user=ann",
        "GET /login?password= HTTP/1.1",
        "token.go:45: no route to token.example.com:443",
        "authorization: denied for ann",
        "give --password, or a file",
    ],
)
def test_harmless_text_and_injections_stay_readable(text):
    assert both_ways(text) == text


@pytest.mark.parametrize(
    "piece",
    [
        "a",
        "a ",
        "token=",
        "&key=",
        ";key=[",
        "?key=a",
        "pwd=/",
        '"token":"',
        "://a:",
        "eyJ",
        "%25",
        "-u ",
        "mysql ",
        "-u,",
        "<token ",
        'cookie:a="',
        " ",
    ],
)
def test_no_text_makes_masking_slow(piece):
    """Time that grew with the square of the length would be ten times this."""
    began = time.process_time()
    masked(piece * (60_000 // len(piece)))
    assert time.process_time() - began < 2


def text_of(path):
    """With what a page has packed unpacked, since any three letters turn up in base64 by chance."""
    text = Path(path).read_bytes().decode("latin-1")
    return re.sub(r"H4sI[\w+/=]+", lambda packed: gzip.decompress(base64.b64decode(packed[0])).decode(), text)


def index_of(page):
    return json.loads(gzip.decompress(base64.b64decode(re.search(r"H4sI[\w+/=]+", Path(page).read_text())[0])))


def a_table():
    def rows(count, seed):
        generator = np.random.default_rng(seed)
        return flows(count, seed).assign(
            api_key=generator.choice(KEYS[:3], count),
            action=generator.choice(["home", "get?token=Zq9usual", "get?token=Zq9other"], count),
            sessionToken=[f"Zq9{seed}x{row}" for row in range(count)],
        )

    today = rows(60, 1)
    today.loc[:4, "api_key"], today.loc[5:9, "action"] = KEYS[3:8], "get?token=Zq9new"
    today.loc[10:14, "bytes"] = 90_000
    return rows(400, 0).to_csv(index=False), today.to_csv(index=False), [], "api_key"


def a_series():
    def rows(count, start):
        parts = [readings(count, at, start, level=50 * at + 50).assign(token=KEYS[at]) for at in range(2)]
        return pd.concat(parts).sort_values("time", ignore_index=True)

    today = rows(60, "2025-03-04")
    today.loc[60:61, "value"] = 75
    keys = ["data.time=time", "data.entity=token"]
    return rows(300, "2025-03-03").to_csv(index=False), today.to_csv(index=False), keys, "token"


def windows():
    def keyed(records):
        callers = records.pop("host").map(lambda host: KEYS[int(host.rpartition(".")[2])])
        cookies = records.pop("state").map(lambda state: f"sid=Zq9{state}")
        return records.assign(apiKey=callers, Cookie=cookies).sort_values("ts").to_csv(index=False)

    start = 1_699_999_200 + 86_400
    today = pd.concat([connections(1, 1, start, hosts=3), scan("10.0.0.2", start + 600)])
    today = today[(today.host != "10.0.0.3") | (today.ts < start + 1800)]
    return keyed(connections(hosts=3)), keyed(today), ["data.entity=apiKey", "data.window=5m"], "apiKey"


def an_access_log():
    def with_tokens(lines):
        lines = lines.replace('"-" "Moz', '"https://a.example/?next=%2F%3Ftoken%3DZq9ref" "Moz')
        return re.sub(r"/shop\?id=7", lambda found: f"/shop?token=Zq9{found.start()}&id=7", lines)

    attack = f"/shop?token={SECRET}&id=1%20UNION%20SELECT%20name,card%20FROM%20customers%20WHERE%20true"
    today = with_tokens(requests(60, 1)).replace("/app.js", attack, 2) + "GET /?token=Zq9torn\n"
    return with_tokens(requests(400)), today, [], "path"


TRAINING = [*TRAIN, "fpr=0.02", "data.train=../train.log"]
SCORE = ["input=../today.log", "bad_rows=skip"]


@pytest.mark.parametrize("making", [a_table, a_series, windows, an_access_log])
def test_no_command_tells_a_secret_and_all_work_as_without_masks(making, ocad, monkeypatch):
    train, today, keys, column = making()
    Path("train.log").write_text(train)
    Path("today.log").write_text(today)
    Path("out").mkdir()
    monkeypatch.chdir("out")
    said = []

    def run(*arguments):
        outcome = ocad(*arguments).succeeded()
        said.append(outcome.out + outcome.err)
        return outcome

    def score(output, *more):
        run("score", "detector=run", *SCORE, f"output={output}", *more)
        return read_scores(output)

    run("train", *TRAINING, *keys, "output_dir=run")
    run("inspect", "detector=run", "json=true")
    scores = score("all.csv", "explain=3", "summary=summary.json", "report=rows.html")
    groups = score("groups.csv", f"by=[{column}]", "explain=3", "report=groups.html")
    if making is not a_table:
        Path("sound.log").write_text(today.replace("GET /?token=Zq9torn\n", ""))
        run("extract", "detector=run", "input=sound.log", "output=features.csv")
        Path("sound.log").unlink()
    if making is an_access_log:
        assert "UNION%20SELECT" in text_of("groups.csv")

    run("records", "detector=run", *SCORE, f"by=[{column}]", f"entity={groups[column][0]}", "output=records.csv")
    assert set(read_scores("records.csv")[column]) == {groups[column][0]}
    commands = re.findall(r"ocad-records [^<]*", text_of("groups.html"))[:3]
    assert "masked-" in "".join(run("records", *shlex.split(html.unescape(each))[1:]).out for each in commands)

    Path("allow.txt").write_text(index_of("groups.html")["rules"][0])
    assert list(score("left.csv", f"by=[{column}]", "allow=allow.txt")[column]) == list(groups[column][1:])

    groups.nlargest(1, "records" if making is windows else "score").assign(verdict="true").to_csv(
        "feedback.csv", index=False
    )
    run("train", *TRAINING, *keys, "data.feedback=feedback.csv", "output_dir=taught")

    read_scores("feedback.csv").drop(columns="row_fingerprint").to_csv("feedback.csv", index=False)
    run("train", *TRAINING, *keys, "data.feedback=feedback.csv", "output_dir=taught_by_copies")

    assert not MARK.search("".join(said))
    assert [path for path in Path().rglob("*") if path.is_file() and MARK.search(text_of(path))] == []

    assert MARK.search("".join(score("kept.csv", f"keep=[{column}]")[column]))
    assert MARK.search(run("records", "detector=run", *SCORE, f"keep=[{column}]").out)

    # The same rows under names that say nothing, and are as long, hold no secret.
    for name, text in (("train", train), ("today", today)):
        Path(f"../{name}.log").write_text(harmless(text))
    run("train", *TRAINING, *map(harmless, keys), "output_dir=plain")
    run("score", "detector=plain", *SCORE, "output=plain.csv")
    assert "masked-" not in text_of("plain.csv") + text_of("plain/detector.safetensors")
    assert scores.anomaly.any()
    assert list(scores.score) == list(read_scores("plain.csv").score)


def harmless(text):
    """Anagrams, which have the same entropy."""
    return re.sub(r"oken|(?<=api_)key|(?<=api)Key|ookie", lambda found: found[0][::-1], text)


def test_a_message_does_not_quote_a_secret(ocad):
    rows = flows(200).assign(pin=[*map(str, range(4000, 4199)), SECRET])
    rows.to_csv("pins.csv", index=False)
    outcome = ocad("train", "data=table", "data.train=pins.csv", *QUICK)
    outcome.refused("column pin: 'masked-")
    assert not MARK.search(outcome.out + outcome.err)


def test_secrets_in_digits_are_categories_and_not_a_range(tmp_path):
    rows = flows(400).assign(pin=np.resize([730_911, 482_153, 905_377], 400), token=np.arange(400) % 30)
    detector = train_detector(rows)
    detector.save(tmp_path / "pins.safetensors")
    assert not re.search("730911|482153|905377", text_of(tmp_path / "pins.safetensors"))
    assert "token" in detector.encoder.units
    told = detector.explain(rows[:1].assign(pin=555_123))
    assert (told.anomaly[0], told.reason_1[0], told.value_1[0]) == (1, "pin", mask("555123"))


DRAWS = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("numbers", "role"),
    [
        (DRAWS.normal(3000, 400, 3000), Role.NUMBER),
        (DRAWS.normal(101_300, 300, 100), Role.NUMBER),
        (DRAWS.normal(500, 150, 20_000).clip(100, 999), Role.NUMBER),
        (DRAWS.lognormal(7, 1.5, 500), Role.NUMBER),
        (DRAWS.exponential(8000, 3000).clip(max=2048), Role.NUMBER),
        (DRAWS.integers(100, 1000, 3000), Role.IDENTIFIER),
        (DRAWS.integers(0, 10**6, 100), Role.IDENTIFIER),
        (DRAWS.integers(0, 10 ** DRAWS.choice([4, 6], 3000)), Role.IDENTIFIER),
        (DRAWS.choice(DRAWS.integers(0, 10**4, 30), 3000), Role.CATEGORY),
    ],
)
def test_under_a_secrets_name_only_evenly_drawn_numbers_are_secrets(numbers, role):
    rows = Table.of(pd.DataFrame({"pin": numbers.astype(int)})).rows()
    assert find_roles(rows, ["pin"]) == {"pin": role}


def test_a_measurement_under_a_secrets_name_is_watched_and_shown_and_a_cvv_is_masked():
    draws = np.random.default_rng(0)
    rows = flows(400).assign(Pin=draws.normal(101_300, 300, 400).astype(int), cvv=draws.integers(100, 1000, 400))
    detector, odd = train_detector(rows), rows[:1].assign(Pin=60_000, cvv=737)
    told = detector.explain(odd)
    assert (told.reason_1[0], told.value_1[0], told.cvv[0]) == ("Pin", "60000", mask("737"))
    assert list(detector.rank(odd, by=["Pin"]).Pin) == ["60000"]


def test_what_was_stored_with_raw_secrets_is_read_without_them():
    raw = Column("password", "categorical", categories=("", "16", "7", SECRET), spellings=(("007", "7"),))
    share = Column(f"share of password={SECRET}", "numeric")
    stored = {"columns": [asdict(raw), asdict(share)], "roles": [("password", "category"), (share.name, "number")]}
    encoder = encoder_from_json(upgraded_encoder(stored))
    assert not MARK.search(json.dumps(encoder_to_json(encoder)))
    assert encoder_from_json(encoder_to_json(encoder)) == encoder
    assert [encoder.columns[0].code(cell) for cell in ("-", "0x10", "7", SECRET, "new")] == [0, 1, 2, 3, -1]
    summary = {"column": "password", "kind": "category", "common": [SECRET], "usual": [SECRET]}
    windows = {"entity": None, "length": None, "clock": None, "summaries": [summary], "layout": ["password"]}
    assert encoder.names[1] in stage_from_json(upgraded_stage({"windows": windows})).features


def test_entities_that_were_stored_raw_are_read_as_digests():
    with safe_open(ROOT / "tests/fixtures/format4/series.safetensors", "np") as file:
        stored = json.loads(file.metadata()["description"])["features"]
    stored["records"]["entity"], stored["context"]["entities"] = ["token"], [SECRET]
    for key in ("habits", "activity", "peaks"):
        stored["context"][key] *= 2
    stage = stage_from_json(upgraded_stage(stored))
    assert not MARK.search(json.dumps(stage_to_json(stage)))
    assert list(stage.habits.positions(pa.array([SECRET, "other"]))) == [0, 1]


def test_a_graph_holds_no_secret_and_takes_masked_cells():
    rows = flows(300)[["duration"]].assign(token=np.resize(KEYS[:3], 300))
    detector = train_detector(rows)
    graph = to_onnx(detector).SerializeToString()
    assert b"Zq9key" not in graph
    cells = np.array([masked(cell, "token") for cell in rows.token], object)
    inputs = {"duration": rows.duration.to_numpy(), "masked_token": cells}
    (scores,) = onnxruntime.InferenceSession(graph).run(["score"], inputs)
    np.testing.assert_allclose(scores, detector.score(rows), atol=1e-4)
