from pathlib import Path

import pytest

from tests.making import flows
from tests.running import read_scores

ROWS = flows(4).assign(host=["10.0.0.1", "10.0.0.2", "10.0.1.1", "::1"], duration=[15.5, 20, 21, 30])
ROWS = ROWS.assign(service=["web", "mail", "a>1 & b=2 #3", "2024-03"], packets=[1, 2, 1, 2])


@pytest.fixture
def allow(ocad, detector_file):
    def score(*rules, rows=ROWS):
        rows.to_csv("rows.csv", index=False)
        Path("allow.txt").write_text("\n".join(rules))
        return ocad("score", f"detector={detector_file}", "input=rows.csv", "allow=allow.txt", "output=out.csv")

    return score


@pytest.mark.parametrize(
    ("rule", "silenced"),
    [
        ("service=web", [1, 0, 0, 0]),
        ("Service = mail  # ours", [0, 1, 0, 0]),
        ('service="a>1 & b=2 #3" & packets=1  # "odd"', [0, 0, 1, 0]),
        ('"service=web"', [1, 0, 0, 0]),
        ("service=2024-03", [0, 0, 0, 1]),
        ("duration=15-20", [1, 1, 0, 0]),
        ("10.0.0.0/24", [1, 1, 0, 0]),
        ("::1", [0, 0, 0, 1]),
        ("10.0.0.0/16 & packets=1", [1, 0, 1, 0]),
    ],
)
def test_a_rule_silences_what_it_says(allow, rule, silenced):
    assert "Nothing matched" not in allow(rule).succeeded().err
    assert read_scores("out.csv").silenced.tolist() == silenced


def test_a_range_covers_its_addresses_as_a_server_on_ipv6_logs_them(allow):
    allow("10.0.0.0/24", rows=ROWS.assign(host="::ffff:" + ROWS.host)[:3]).succeeded()
    assert read_scores("out.csv").silenced.tolist() == [1, 1, 0]


@pytest.mark.parametrize(
    "rule",
    [
        *("service!=web", "service != web", "!service=web", "packets>=1", "packets<=1", "packets>1"),
        *("packets<>1", "packets==1", "service~=we", "service^=w", "=web"),
        *("packets=1 && service=web", "packets=1 || packets=2", "packets=1 or packets=2", "packets=1 & service!=web"),
    ],
)
def test_an_operator_that_rules_do_not_have_is_refused(allow, rule):
    allow("service=mail", rule).refused("allow.txt, line 2", "COLUMN=VALUE")
    assert not Path("out.csv").exists()


@pytest.mark.parametrize("rule", ["10.0.0.5/2", "host=10.0.0.5/24", "::5/64"])
def test_a_range_with_host_bits_is_refused(allow, rule):
    allow(rule).refused("line 1", "host bits")


def test_the_rules_that_matched_nothing_are_named(allow):
    idle = ["duration=443-80", "service=wbe", "packets=>1", "10.9.0.0/16", "service=web & packets=2"]
    (note,) = [line for line in allow("service=web", *idle, "10.0.0.2").err.splitlines() if "Nothing matched" in line]
    assert all(f"{rule!r} (line {line})" in note for line, rule in enumerate(idle, 2))
    assert note.count("(line") == len(idle)
