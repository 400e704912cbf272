"""NSL-KDD, by Tavallaee, Bagheri, Lu and Ghorbani: "A detailed analysis of the KDD CUP 99 data set" (2009)."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from ocad.data.base.downloads import data_folder, download
from ocad.data.base.known import KNOWN
from ocad.data.base.labelled import NORMAL, Labelled
from ocad.data.base.module import DataModule
from ocad.errors import InputError, listing, quoted, suggestion
from ocad.settings import PathName, SettingError, checked
from ocad.tables import Chunk, ReadOptions, Role, Table, load_table

log = logging.getLogger(__name__)

URL = "https://raw.githubusercontent.com/defcom17/NSL_KDD/27bbbdf5c5cccf9970b8b6037a0f19dc09c5a0a9"
TRAIN, TEST = "KDDTrain+.txt", "KDDTest+.txt"
CHECKSUMS = {
    TRAIN: "1b86d2f957b33082081bba410fe129b475efebcc13c9014c3f447c8271aadf95",
    TEST: "fa46b0935342616aa83b7c2578db355b6a7aaabbc492248172c7a1e8b7ab8f84",
}
PUBLISHED_ROWS = {TRAIN: 125_973, TEST: 22_544}

FEATURES = """
    duration protocol_type service flag src_bytes dst_bytes land wrong_fragment urgent hot num_failed_logins
    logged_in num_compromised root_shell su_attempted num_root num_file_creations num_shells num_access_files
    num_outbound_cmds is_host_login is_guest_login count srv_count serror_rate srv_serror_rate rerror_rate
    srv_rerror_rate same_srv_rate diff_srv_rate srv_diff_host_rate dst_host_count dst_host_srv_count
    dst_host_same_srv_rate dst_host_diff_srv_rate dst_host_same_src_port_rate dst_host_srv_diff_host_rate
    dst_host_serror_rate dst_host_srv_serror_rate dst_host_rerror_rate dst_host_srv_rerror_rate
""".split()
COLUMNS = [*FEATURES, "attack", "difficulty"]
SERVICES = """
    IRC X11 Z39_50 aol auth bgp courier csnet_ns ctf daytime discard domain domain_u echo eco_i ecr_i efs exec
    finger ftp ftp_data gopher harvest hostnames http http_2784 http_443 http_8001 imap4 iso_tsap klogin kshell ldap
    link login mtp name netbios_dgm netbios_ns netbios_ssn netstat nnsp nntp ntp_u other pm_dump pop_2 pop_3 printer
    private red_i remote_job rje shell smtp sql_net ssh sunrpc supdup systat telnet tftp_u tim_i time urh_i urp_i
    uucp uucp_path vmnet whois
""".split()
ATTACKS = {
    "dos": "apache2 back land mailbomb neptune pod processtable smurf teardrop udpstorm worm".split(),
    "probe": "ipsweep mscan nmap portsweep saint satan".split(),
    "u2r": "buffer_overflow loadmodule perl ps rootkit sqlattack xterm".split(),
    "r2l": """ftp_write guess_passwd httptunnel imap multihop named phf sendmail snmpgetattack snmpguess spy
        warezclient warezmaster xlock xsnoop""".split(),
}


class NslKdd(DataModule):
    """KDDTrain+ trains and KDDTest+ tests.

    Args:
        root: The folder with the two files.
        download: Whether to fetch them from `url` if they are missing or damaged.
        attacks: The attack names of each group.
        relabel: Attack names to move to another group, or to `normal`, as the papers' code does by misspelling them.
        drop: Features to leave out.
    """

    categories: ClassVar[Mapping[str, Sequence[str]]] = {
        "protocol_type": ["icmp", "tcp", "udp"],
        "service": SERVICES,
        "flag": "OTH REJ RSTO RSTOS0 RSTR S0 S1 S2 S3 SF SH".split(),
    }
    may_hold_copies = False

    @checked
    def __init__(
        self,
        *,
        root: PathName | None = None,
        download: bool = False,
        url: str = URL,
        attacks: Mapping[str, Sequence[str]] = ATTACKS,
        relabel: Mapping[str, str] | None = None,
        drop: Sequence[str] = (),
        **shared: Any,
    ) -> None:
        super().__init__(**shared)
        self.root, self.download, self.url, self.drop = data_folder(root, "nsl_kdd"), download, url, drop
        self.groups = {name: group for group, names in attacks.items() for name in names}
        self.groups |= {NORMAL: NORMAL, **(relabel or {})}
        for name in set(drop).difference(FEATURES):
            raise SettingError("drop", f": there is no feature {name}. {suggestion(name, FEATURES)}")
        for group in set(self.seen).difference(self.groups.values(), [KNOWN]):
            raise SettingError("seen", f": there is no group {group}. {suggestion(group, attacks)}")

    def fetch(self) -> None:
        if self.download:
            download(self.url, CHECKSUMS, self.root)
            self.download = False
        if missing := [name for name in CHECKSUMS if not (self.root / name).is_file()]:
            raise InputError(
                f"NSL-KDD is missing: there is no {listing(missing)} in {self.root}.\n"
                f"Run `make data` or add data.download=true, or put {TRAIN} and {TEST} in that folder.\n"
                "data.root or OCAD_DATA names another folder."
            )

    def read_train(self) -> Labelled:
        return self._read(TRAIN)

    def read_test(self) -> Labelled:
        return self._read(TEST)

    def roles(self, table: Table) -> dict[str, Role]:
        dropped = dict.fromkeys([*self.drop, "difficulty"], Role.DROPPED)
        return super().roles(table) | dropped | {"attack": Role.LABEL}

    def _read(self, name: str) -> Labelled:
        self.fetch()
        text = [*self.categories, "attack"]
        numeric = [column for column in COLUMNS if column not in text]
        options, variant = ReadOptions(section="data."), repr(sorted(self.groups))
        table = load_table(
            [self.root / name], options, text=text, numeric=numeric, prepare=self._named, variant=variant
        )
        if len(table) != PUBLISHED_ROWS[name]:
            log.warning(
                "%s has %d rows, where the published file has %d.", table.source, len(table), PUBLISHED_ROWS[name]
            )
        groups = []
        for positions, attacks in (chunk.categories("attack") for chunk in table.rows().chunks()):
            groups.append(np.array([self.groups[attack.removesuffix(".")] for attack in attacks], object)[positions])
        return Labelled(table.rows(), np.concatenate(groups))

    def _named(self, chunk: Chunk) -> Chunk:
        if len(chunk.names) not in (len(COLUMNS), len(COLUMNS) - 1):
            raise InputError(
                f"{chunk.source} has {len(chunk.names)} columns, where NSL-KDD has {len(COLUMNS)}: "
                "41 features, the attack and the difficulty."
            )
        chunk = replace(chunk, batch=chunk.batch.rename_columns(COLUMNS[: len(chunk.names)]), has_header=True)
        positions, attacks = chunk.categories("attack")
        for position, attack in enumerate(attacks):
            if attack.removesuffix(".") not in self.groups:
                raise InputError(
                    f"{chunk.place(int(np.argmax(positions == position)))} has the unknown attack {quoted(attack)}.\n"
                    "If the file is whole, give the attack a group, as in data.relabel={NAME:dos}."
                )
        chunk.require_filled("NSL-KDD")
        return chunk
