import uuid

import numpy as np
import pandas as pd
import pytest

from ocad.tables import Role, Table
from ocad.tables.roles import find_roles

RANDOM = np.random.default_rng(0).integers(0, 60_000, 60)


@pytest.mark.parametrize(
    ("name", "values", "role"),
    [
        ("a", ["10.0.0.1", "10.0.0.2"], Role.ADDRESS),
        ("a", ["fe80::1", "2001:db8::ff00:42:8329"], Role.ADDRESS),
        ("a", ["00:1b:44:11:3a:b7", "00:11:22:33:44:55"], Role.ADDRESS),
        ("a", ["7/7/2017 3:30", "7/7/2017 3:31"], Role.TIME),
        ("a", ["2024-01-31T10:00:00Z"], Role.TIME),
        ("a", ["31.01.2024"], Role.TIME),
        ("a", ["Jan 31 10:00:01"], Role.TIME),
        ("a", ["10:00:01"], Role.TIME),
        ("a", pd.date_range("2024", periods=3), Role.TIME),
        ("a", 1.7e9 + np.sort(RANDOM), Role.TIME),
        ("ts", 1.7e12 + RANDOM, Role.TIME),
        ("timestamp", np.r_[0, 0, 1.7e9 + RANDOM[2:]], Role.TIME),
        ("Time", np.sort(RANDOM) / 1e3, Role.TIME),
        ("date", 45_000 + RANDOM % 300, Role.TIME),
        ("created_at", 1.7e9 + RANDOM, Role.TIME),
        ("a", 1.7e9 - np.sort(RANDOM), Role.TIME),
        ("lap_time", np.sort(RANDOM) / 1e3, Role.NUMBER),
        ("Time", [12, 60, 36], Role.NUMBER),
        ("a", 1.7e9 + RANDOM, Role.NUMBER),
        ("mem_used_bytes", 1.5e9 + np.sort(RANDOM), Role.NUMBER),
        ("response_time_us", 40_000 + RANDOM % 6000, Role.NUMBER),
        ("a", [f"${number:,}.50" for number in RANDOM], Role.NUMBER),
        ("a", ["512 MB", "2 GB"], Role.CATEGORY),
        ("a", ["0x0018", "0x0010"], Role.CATEGORY),
        ("a", [str(uuid.UUID(int=1))], Role.IDENTIFIER),
        ("a", range(100, 160), Role.IDENTIFIER),
        ("a", [f"C{number}x" for number in RANDOM], Role.IDENTIFIER),
        ("Flow ID", ["x", "y"], Role.IDENTIFIER),
        ("a", [f"user logged in {number} times" for number in RANDOM], Role.TEXT),
        (" Destination Port", RANDOM, Role.PORT),
        ("id.resp_p", RANDOM, Role.PORT),
        ("L4_SRC_PORT", RANDOM, Role.PORT),
        ("Protocol", [6, 17], Role.CATEGORY),
        ("EventID", [4624, 4688, 1102], Role.CATEGORY),
        ("rule_id", [1, 2, 3], Role.CATEGORY),
        ("a", [4624, 4688, 1102, 5379], Role.CATEGORY),
        ("a", [200, 200, 304, 404], Role.CATEGORY),
        ("sc-status", [200], Role.CATEGORY),
        ("response", [200, 404, 500], Role.CATEGORY),
        ("ErrorNumber", [0, 50126, 50074], Role.CATEGORY),
        ("qtype", [1, 28], Role.CATEGORY),
        ("batch_id", np.repeat(range(3), 20), Role.IDENTIFIER),
        ("children", [0, 1, 2, 3], Role.NUMBER),
        ("a", [100, 200, 300, 500], Role.NUMBER),
        ("a", [2019, 2020, 2021, 2022], Role.NUMBER),
        ("ts", np.arange(60) + RANDOM % 5, Role.TIME),
        ("a", ["tcp", "udp"], Role.CATEGORY),
        ("a", [None, None], Role.EMPTY),
        ("bytes", RANDOM, Role.NUMBER),
        ("sorted bytes", np.unique(RANDOM), Role.NUMBER),
        ("stcpb", RANDOM * 70_000, Role.NUMBER),
        ("ct_src_dport_ltm", RANDOM, Role.NUMBER),
        ("support", RANDOM, Role.NUMBER),
        ("response time", RANDOM, Role.NUMBER),
        ("heat index", [30, 31], Role.NUMBER),
    ],
)
def test_a_column_is_known_by_its_form(name, values, role):
    values = list(values)
    table = Table.of(pd.DataFrame({name: values * (60 // len(values))}))
    assert list(find_roles(table.rows(), table.names).values()) == [role]


def test_a_producers_columns_have_their_roles_only_in_its_tables():
    rows = pd.DataFrame({"history": [f"ShAD{number}a" for number in range(100)], "pcap_cnt": [7, 3] * 50})
    for table, history in ((rows, Role.IDENTIFIER), (rows.assign(conn_state="SF"), Role.CATEGORY)):
        roles = find_roles(Table.of(table).rows(), ["history", "pcap_cnt"])
        assert roles == {"history": history, "pcap_cnt": Role.IDENTIFIER}
