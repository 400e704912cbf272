import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.logs.kinds import DEVELOPMENT, SYSTEMS, grouping_accuracy, labelled
from ocad.features.kinds import fit
from ocad.features.kinds.fit import fit_kinds
from ocad.features.kinds.shapes import LONGEST
from ocad.masking import masked
from ocad.tables import ReadOptions
from ocad.tables.reader import read_memory
from tests.making import sudo

NAMES = ["alpha", "beta", "gamma", "delta"]


def kinds(messages, training=()):
    return fit_kinds([pa.array(training, pa.string())]).of(pa.array(messages, pa.string())).to_pylist()


@pytest.mark.parametrize(
    ("message", "kind"),
    [
        ("Failed password for root from 10.0.0.7 port 4471 ssh2", "Failed password for <*> from <*> port <*>"),
        ("  retry 3,  in\t0.5 s.", "retry <*>, in <*> s."),
        ("delete blk_1 blk_2, blk_3 now", "delete <*> now"),
        ("cannot open /var/log/app: rhost=example.com", "cannot open <*>: rhost=<*>"),
        ("connection from 10.0.0.1 () at Fri Jun 17 07:07:00 2005", "connection from <*> (<*>) at <*>"),
        ("link ff:ee:0a:bc:de:fa is up, took 12 KB", "link <*> is up, took <*>"),
        ("caught java.io.IOException in read/write", "caught java.io.IOException in read/write"),
        (sudo("ana", "/usr/bin/python3 -V"), "<*> : TTY=pts/<*> ; PWD=<*> ; USER=root ; COMMAND=/usr/bin/python3 -V"),
        ("/users/4471/orders?page=2", "/users/<*>/orders?page=<*>"),
        ("用户4471登录 成功", "用户<*>登录 成功"),
        ("", None),
        (None, None),
    ],
)
def test_what_is_variable_by_its_form_is_masked(message, kind):
    assert kinds([message]) == [kind]


def test_a_slot_is_learnt_where_many_words_vary_and_fits_a_word_that_training_lacked():
    training = [f"unit {name} has stopped" for name in NAMES] + ["door opened by key", "door closed by key"]
    later = ["unit omega has stopped", "unit 7 has stopped", "unit omega has failed", "door forced by key"]
    assert kinds(later, training) == ["unit <*> has stopped"] * 2 + later[2:]


def test_a_word_does_not_pass_for_a_number_nor_one_program_for_another():
    training = ["exit status 0", *(sudo("ana", f"/usr/bin/{name}") for name in NAMES)]
    status, command = kinds(["exit status killed", sudo("ana", "/usr/sbin/auditctl")], training)
    assert (status, command.rpartition("=")[2]) == ("exit status killed", "/usr/sbin/auditctl")


@pytest.mark.parametrize(
    "message", ["login with db2.password=hunter failed", "ran /usr/bin/mysql -phunter once", "sshpass -p hunter ssh"]
)
def test_a_kind_has_no_secret_even_if_what_gave_it_away_is_masked(message):
    other = message.replace("hunter", "opensesame")
    for training in ([], [message]):
        first, second = kinds([message, other], training)
        assert first == second
        assert "hunter" not in first
        assert masked(first) == first


@given(st.lists(st.text("ab1 .:/()<*>=é用\t", max_size=30) | st.text(), max_size=8), st.integers(1, 300))
def test_a_kind_is_short_valid_text_and_does_not_depend_on_the_other_rows(messages, times):
    messages = [*messages, *(each * times for each in messages)]
    known = fit_kinds([pa.array(messages, pa.string())])
    together = known.of(pa.array(["first", *messages], pa.string())[1:]).dictionary_decode()
    together.validate(full=True)
    assert together.to_pylist() == [known.of(pa.array([each], pa.string()))[0].as_py() for each in messages]
    assert all(len(each.encode()) <= LONGEST + 3 for each in together.drop_null().to_pylist())


def test_training_keeps_no_more_kinds_than_its_limit(monkeypatch):
    monkeypatch.setattr(fit, "MOST_SHAPES", 5)
    assert len(fit_kinds([pa.array(["word " * count for count in range(1, 40)])]).checksums) == 5


@pytest.mark.parametrize("system", SYSTEMS[DEVELOPMENT])
def test_real_messages_fall_into_loghubs_groups(real, system):
    lines = labelled(real("logs").parent, system)
    messages = lines.Content.tolist()
    assert grouping_accuracy(lines.EventId, kinds(messages, messages)) >= (0.75 if system == "Linux" else 0.95)


@pytest.mark.parametrize(
    ("message", "user", "address"),
    [
        ("Accepted publickey for ana.b from 2001:db8::1 port 22", "ana.b", "2001:db8::1"),
        ("Failed password for invalid user admin from 10.0.0.7 port 22", "admin", "10.0.0.7"),
        ("pam_unix(sudo:session): session opened for user root(uid=0) by ana(uid=1000)", "ana", None),
        ("pam_unix(cron:session): session opened for user root by (uid=0)", "root", None),
        (sudo("ana", "/bin/echo session opened for user x by bo(uid=0)"), "ana", None),
        ("pam_unix(login:session): session opened for user ana by LOGIN(uid=0)", "ana", None),
        ("pam_unix(su:auth): authentication failure; logname=ana ruser=ana rhost=  user=root", "ana", None),
        ("Invalid user 10.0.0.3 from 203.0.113.7 port 1", "10.0.0.3", "203.0.113.7"),
        ("Invalid user  from 203.0.113.7", None, "203.0.113.7"),
        ("(root) CMD (run-parts /etc/cron.hourly)", "root", None),
        ("authentication failure; logname= ruser= rhost=pc.example.org  user=bo", "bo", "pc.example.org"),
        ("imap-login: Login: user=<cy>, method=PLAIN, rip=10.0.0.9.", "cy", "10.0.0.9"),
        ("check pass; user unknown at 10:15:00 with Chrome/120.0.0.0", None, None),
    ],
)
def test_a_messages_user_and_address_are_columns_when_they_are_named(message, user, address):
    rows = read_memory([{"Message": message}], "rows", ReadOptions(named=("message.user", "message.address")))
    assert rows.batch.to_pylist() == [{"Message": message, "message.user": user, "message.address": address}]
    assert read_memory([{"Message": message}], "rows", ReadOptions()).names == ["Message"]
