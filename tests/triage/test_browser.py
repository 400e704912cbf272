"""The page in a real browser, used as an analyst would."""

import os
import re
import shlex
import shutil
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from benchmarks.browser import DRIVER, chromium, open_page
from ocad import InputError
from ocad.data import UserTable
from ocad.evaluation.report import write_report
from ocad.evaluation.summary import Run, Summary
from tests.making import auth_log, connections, flows, readings, scan, sudo
from tests.running import read_json, read_scores, run_main, wait_for
from tests.watch.logs import barely_trained

START = 1_699_999_200  # 2023-11-14 22:00
DAY = 86_400
HOSTILE = "</script><img src=x onerror=document.title=1>'\"=a&b #c"
_OVERFLOWING = """
document.querySelectorAll("details").forEach((each) => (each.open = true));
const width = document.documentElement.clientWidth;
const sticksOut = (each) => each.getBoundingClientRect().right > width + 1 || each.getBoundingClientRect().left < -1;
const isCut = (each) => each.matches("p, li, h3, pre") && each.scrollWidth > each.clientWidth + 1;
const overlaps = (each) => each.matches(".ticks span + span")
  && each.getBoundingClientRect().left < each.previousSibling.getBoundingClientRect().right;
return [...document.querySelectorAll("body *:not(svg *)")]
  .filter((each) => sticksOut(each) || isCut(each) || overlaps(each)).map((each) => each.outerHTML.slice(0, 80));
"""


class Tab:
    def __init__(self, browser):
        self.browser = browser

    def open(self, path="page.html"):
        downloads = {"behavior": "allow", "downloadPath": str(Path.cwd())}
        self.browser.execute_cdp_cmd("Browser.setDownloadBehavior", downloads)
        open_page(self.browser, Path(path))
        assert self.browser.get_log("browser") == []

    def texts(self, selector):
        program = "return [...document.querySelectorAll(arguments[0])].map((each) => each.textContent)"
        return self.browser.execute_script(program, selector)

    def choose(self, **fields):
        """It returns the titles that are listed then."""
        program = """const field = document.getElementById(arguments[0]);
            field.value = arguments[1]; field.dispatchEvent(new Event("input", { bubbles: true }))"""
        for name, value in fields.items():
            self.browser.execute_script(program, name.rstrip("_"), value)
        return self.texts(".title")

    def click(self, selector):
        found = self.browser.find_element("css selector", selector)
        self.browser.execute_script("arguments[0].scrollIntoView({ block: 'center' })", found)  # clear of the footer
        found.click()

    def find(self, title):
        """A row's title goes on with its cells."""
        assert f"{self.choose(search=title)[0]},".startswith(f"{title},")

    def mark(self, title, verdict):
        """By a script, which takes a fraction of the time of the mouse."""
        self.find(title)
        self.browser.execute_script("document.querySelector(arguments[0]).click()", f".entry button[value={verdict}]")

    def save(self, name):
        Path(name).unlink(missing_ok=True)
        self.click(f"#save-{Path(name).stem}")
        wait_for(lambda: Path(name).exists() and Path(name).stat().st_size, seconds=30)
        return pd.read_csv(name, dtype={"verdict": str}) if name.endswith(".csv") else Path(name).read_text().split()

    def pressed(self, title):
        self.find(title)
        return self.texts(".entry:first-child button[aria-pressed=true]")

    def overflowing(self, width, media="screen"):
        size = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        self.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        self.browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": media})
        found = self.browser.execute_script(_OVERFLOWING)
        self.browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": ""})
        self.browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
        return found


@pytest.fixture(scope="module")
def tab():
    if not DRIVER:
        (pytest.fail if os.environ.get("OCAD_REQUIRE_DATA") else pytest.skip)("chromium-driver is not installed")
    with chromium() as browser:
        yield Tab(browser)


def scored_day(windows_file, *keys):
    usual = ["input=day.csv", "by=[host]", "output=hosts.csv", "report=page.html", "episodes=episodes.csv", "fpr=0.005"]
    run_main("score", f"detector={windows_file}", *usual, *keys).succeeded()
    return read_scores("hosts.csv")


@pytest.fixture(scope="module")
def day(windows_file, tmp_path_factory):
    """One host scans twice, one tries SSH in between, and one has a name that is code."""
    ssh = scan("10.0.0.7", START + 4500, 412).assign(dst_port=22)
    odd = [scan("10.0.0.3", START + 600), scan("10.0.0.3", START + 6000), ssh, scan(HOSTILE, START + 2400, 90, 90)]
    with chdir(tmp_path_factory.mktemp("day")):
        write_log("day.csv", *odd)
        scored_day(windows_file)
        return Path.cwd()


@pytest.fixture
def hosts(ocad, day):
    """The list of that day. Its log, episodes and page are in the test's folder."""
    shutil.copytree(day, ".", dirs_exist_ok=True)
    return read_scores("hosts.csv")


def test_the_page_has_the_csvs_entities_and_says_what_each_did(tab, hosts, ocad):
    tab.open()
    assert tab.texts(".title") == list(hosts.host)
    assert len(tab.texts(".part")) == len(read_scores("episodes.csv"))
    tab.choose(search="10.0.0.7")
    sentence = "412 records from 2023-11-14 23:15 to 23:25, all to port 22 (SSH), all to 10.0.0.200"
    assert tab.texts(".sentence")[0].startswith(sentence)
    assert all("dst_port 22" in record for record in tab.texts(".records p"))
    program, *keys = shlex.split(tab.texts(".command")[0])
    printed = ocad(program.removeprefix("ocad-"), *keys, "output=records.csv").succeeded()
    day = pd.read_csv("day.csv")
    assert list(read_scores("records.csv").line) == list(day.index[day.host == "10.0.0.7"] + 2), printed.err


def test_entities_are_found_by_name_time_and_reason(tab, hosts):
    tab.open()
    assert tab.choose(search="ssh") == ["10.0.0.7"]
    assert tab.choose(search="", from_="2023-11-14T23:16", to="2023-11-14T23:20") == ["10.0.0.7"]
    assert tab.choose(from_="", to="", sort="first")[0] == "10.0.0.3"
    reason = next(name for name in tab.texts("#reason option") if "distinct dst_port" in name)
    assert "10.0.0.3" in (found := tab.choose(reason=reason))
    assert "10.0.0.7" not in found
    quiet = min({f"10.0.0.{number}" for number in range(1, 7)} - set(hosts.host))
    assert tab.choose(reason="", search=quiet) == [quiet]
    assert "no alert" in tab.texts(".sentence")[0]
    assert tab.choose(search="10.0.0.99") == []
    assert "No entity of exactly this name was seen" in tab.texts("#found")[0]


def test_marks_become_files_that_training_and_scoring_take(tab, hosts, windows_file):
    tab.open()
    for title, verdict in (("10.0.0.3", "true"), ("10.0.0.7", "false"), (HOSTILE, "allowed")):
        tab.find(title)
        tab.click(f".entry button[value={verdict}]")
    tab.open()
    tab.save("feedback.csv")
    tab.save("allow.txt")
    episodes = pd.read_csv("episodes.csv", parse_dates=["episode_start", "episode_end"])
    windows = ((episodes.episode_end - episodes.episode_start) // pd.Timedelta("5min")).groupby(episodes.host).sum()
    counts = {verdict: len(rows) for verdict, rows in taught_windows().items()}
    assert counts == {True: windows["10.0.0.3"], False: windows["10.0.0.7"]}
    assert set(scored_day(windows_file, "allow=allow.txt").host) == set(hosts.host) - {HOSTILE}


def test_a_logs_text_stays_text_and_shows_without_scripts(tab, hosts):
    tab.open()
    assert tab.choose(search=HOSTILE) == [HOSTILE]
    assert (tab.texts("img"), tab.browser.title) == ([], "ocad: alerts in day.csv")
    tab.browser.execute_cdp_cmd("Emulation.setScriptExecutionDisabled", {"value": True})
    try:
        tab.browser.refresh()
        shown = [each.text for each in tab.browser.find_elements("css selector", ".title")]
        assert not tab.browser.find_element("id", "filters").is_displayed()
    finally:
        tab.browser.execute_cdp_cmd("Emulation.setScriptExecutionDisabled", {"value": False})
    assert shown == list(hosts.host)


def test_nothing_overflows_on_a_phone_or_on_paper_and_the_theme_follows(tab, hosts):
    tab.open()
    assert tab.overflowing(390) == tab.overflowing(718, "print") == []
    paper = {}
    for scheme in ("dark", "light"):
        wish = {"features": [{"name": "prefers-color-scheme", "value": scheme}]}
        tab.browser.execute_cdp_cmd("Emulation.setEmulatedMedia", wish)
        colour = tab.browser.find_element("tag name", "body").value_of_css_property("background-color")
        paper[scheme] = int(re.findall(r"\d+", colour)[0])
    assert paper["dark"] < 60 < 200 < paper["light"]


def test_an_episode_is_explained_as_a_whole_and_plotted(tab, ocad, series_file):
    """Its worst row lies on the other side than all the rest."""
    rows = readings(400, seed=2, start="2025-03-05")
    rows.loc[200:259, "value"] -= 8
    rows.loc[260, "value"] += 30
    rows.to_csv("series.csv", index=False)
    ocad("score", f"detector={series_file}", "input=series.csv", "output=out.csv", "report=page.html").succeeded()
    tab.open()
    assert "below the usual" in tab.texts("#entry-1 .reasons li")[0]
    assert tab.texts("#entry-1 figcaption") == ["value"]
    assert len(tab.texts("#entry-1 .course .band")) == 1 < len(tab.texts("#entry-1 .course .ticks span"))
    assert not re.search(r"\.\d{5}", " ".join(tab.texts("body > p, li, .entry header")))
    assert tab.overflowing(390) == []


def test_rows_without_a_time_are_the_csvs_rows_and_those_that_are_not_shown_can_be_searched(tab, ocad, detector_file):
    rows = flows(600, seed=2)
    rows.assign(duration=rows.duration + 30, service=rows.service.mask(rows.index == 7)).to_csv("new.csv", index=False)
    keys = ["input=new.csv", "top=30", "output=top.csv", "report=page.html", "summary=summary.json"]
    ocad("score", f"detector={detector_file}", *keys).succeeded()
    tab.open()
    top = read_scores("top.csv")
    assert tab.texts(".title") == [f"Line {row.line}, host {row.host}" for row in top.itertuples()]
    words = " ".join(tab.texts("body > :not(script)")).lower()
    assert ("episode" in words, "unseen" in words, "gaps: 1 in service" in words) == (False, False, True)
    assert read_json("summary.json")["alerts"] > 450
    assert tab.choose(search="Line 599,") == [f"Line 599, host {rows.host[597]}"]
    assert len(tab.choose(search="duration")) == 100
    tab.click("#more")
    assert len(tab.texts(".title")) == 200


def test_a_page_without_alerts(tab, ocad, detector_file):
    flows(1).assign(duration=20, packets=20, bytes=2020, secure=1, service="web").to_csv("calm.csv", index=False)
    keys = ["input=calm.csv", "by=[host]", "output=out.csv", "report=page.html"]
    ocad("score", f"detector={detector_file}", *keys).succeeded()
    tab.open()
    assert tab.texts("h2")[0] == "Nothing is flagged"
    assert tab.choose(search="10.0.0") == list(flows(1).host)
    assert tab.overflowing(390) == []


def test_times_are_in_the_detectors_zone_and_each_command_works_from_any_folder(tab, ocad, tmp_path):
    barely_trained(connections(), entity="host", window="5m", time_zone="Asia/Riyadh").save("zoned.safetensors")
    write_log("day.csv", scan("10.0.0.3", START + 600), scan("10.0.0.3", START + 6000))
    ocad("score", "detector=zoned.safetensors", "input=d*.csv", "output=out.csv", "report=page.html").succeeded()
    tab.open()
    assert "Times are in Asia/Riyadh" in tab.texts("body > .minor")[0]
    assert "10.0.0.3" in tab.choose(from_="2023-11-15 01:10", to="2023-11-15 01:12")
    assert tab.choose(from_="2023-11-14 22:10", to="2023-11-14") == []
    tab.choose(from_="", to="", search="10.0.0.3")
    assert "from 2023-11-15 01:10" in tab.texts(".sentence")[0]
    assert all(text.startswith("time 2023-11-15 0") for text in tab.texts(".records .time"))
    assert tab.texts(".timeline .ticks span")[0] == "01:002023-11-15"
    *of_episodes, of_entity = tab.texts(".command")
    assert len(of_episodes) == len(tab.texts(".part")) > 1
    own = pd.read_csv("day.csv").query("host == '10.0.0.3'")
    Path("elsewhere").mkdir()
    with chdir("elsewhere"):
        for keys, records in (
            ([], own),
            (["start=2023-11-15T01:10", "end=2023-11-15T01:15"], own[own.ts.between(START + 600, START + 900, "left")]),
        ):
            ocad("records", *shlex.split(of_entity)[1:], *keys, "output=records.csv").succeeded()
            assert list(read_scores("records.csv").line) == list(records.index + 2)


def test_a_time_that_is_half_typed_counts_as_far_as_it_goes_or_is_pointed_out(tab, hosts):
    tab.open()
    assert tab.choose(from_="2023-11-14 23", to="2023-11-14 23") == ["10.0.0.3", "10.0.0.7"]
    assert tab.choose(from_="2023-12", to="") == []
    for typed in ("23:1", "2023-11-14 23:1", "2023-13-01"):
        assert tab.choose(from_=typed) == []
        assert tab.texts("#found")[0].startswith("From is not a time")


def test_a_search_finds_what_the_records_show_and_says_where(tab, hosts):
    tab.open()
    assert tab.choose(search="22") == ["10.0.0.7"]  # and not the others, which all have alerts at 22 o'clock
    assert "Searched names, reasons, and the few records" in tab.texts("#found")[0]
    field = next(text for text in tab.texts(".records span") if text.startswith("bytes "))
    assert "10.0.0.7" in tab.choose(search=field)
    assert f"Found in a record: {field}" in tab.texts(".why")
    assert "10.0.0.3" in tab.choose(search="22:10")


def test_the_ports_of_an_entry_are_counted_over_all_its_windows(tab, show):
    for ports, said in ((209, "to 209 ports"), (30_000, "to about 30,000 ports")):
        slow = scan("pc", START + 600, ports, 1200).assign(dst_port=range(1, ports + 1))
        write_log("day.csv", slow)
        show("day.csv")
        tab.find("pc")
        assert said in tab.texts(".sentence")[0]


def test_the_page_says_what_stands_out_and_where_chance_begins(tab, show):
    write_log("day.csv", scan("pc", START + 600))
    show("day.csv", fpr=0.05)
    assert tab.texts("#headline")[0].startswith("1 entity stands out from chance")
    order = tab.browser.execute_script("return [...entries.children].map((each) => each.id || each.className)")
    assert order[:3] == ["entry-1", "chance", "entry-2"]
    assert len(tab.texts(".entry.chance")) == len(order) - 2
    write_log("day.csv")
    show("day.csv", fpr=0.05)
    assert tab.texts("#headline")[0].startswith("Nothing stands out")
    assert len(tab.texts(".entry.chance")) == len(tab.texts(".entry")) > 0


def test_a_rows_cells_are_as_written_and_the_blamed_one_is_never_cut_off(tab, show):
    draws = np.random.default_rng(0)
    rows = pd.DataFrame(draws.normal(size=(600, 70)).round(1)).add_prefix("x")
    rows = rows.assign(price=draws.integers(15_000, 16_000, 600), last=draws.integers(2010, 2020, 600))
    rows.insert(0, "year", rows.pop("last"))
    barely_trained(rows).save("wide.safetensors")
    rows[:1].assign(year=2018, x0="0.50", price=915_500).to_csv("wide.csv", index=False)
    show("wide.csv", detector="wide.safetensors")
    fields = tab.texts(".records span")
    assert (fields[1:3], fields[-2]) == (["year 2018", "x0 0.50"], "price 915500")
    assert "more fields" in fields[-1]
    assert re.fullmatch(r"price: 915500, where a similar normal row has 15\d\d\d", tab.texts(".reasons li")[0])
    assert tab.choose(search="2018") == tab.choose(search="915,500") == ["Line 2"]


def test_a_sweeps_report_has_each_data_sets_lead_and_all_its_columns_on_paper(tab, tmp_path):
    groups = {f"attack_family_{number}": {"aupr": 0.5, "auroc": 0.5} for number in range(9)}
    leads = {("a", "x"): 0.9, ("a", "y"): 0.5, ("b", "x"): 0.5, ("b", "y"): 0.501}
    runs = [
        Run("job", {"data": data, "model": model, "seed": seed}, ["data", "model", "seed"], metrics, None, data)
        for (data, model), aupr in leads.items()
        for seed, noise in enumerate((0.01, -0.01, 0.0) if model == "x" else (-0.01, 0.01, 0.0))
        for metrics in [{"aupr": aupr + noise, "auroc": 0.5, "groups": groups}]
    ]
    write_report(Summary.of(runs), tmp_path)
    tab.browser.get((tmp_path / "report.html").as_uri())
    first, second = (text for text in tab.texts("li") if " leads " in text)
    assert re.fullmatch(r"a: .* x leads y .* That lead is clear\.", first)
    assert re.fullmatch(r"b: .* y leads x .* within noise .*", second)
    assert len(tab.texts("table th")) > 12
    assert tab.overflowing(718, "print") == []


def test_the_save_buttons_come_next_after_a_mark(tab, hosts):
    tab.open()
    tab.click(".entry button[value=true]")
    focused = []
    for _ in range(3):
        tab.browser.switch_to.active_element.send_keys("\t")
        focused.append(tab.browser.switch_to.active_element.text)
    assert focused == ["False", "Allowed", "Save feedback.csv"]
    tab.choose(search="nobody")
    assert len(tab.save("feedback.csv")) > 0


def test_the_page_lists_the_firsts_as_text_and_a_search_finds_them(tab, ocad):
    Path("auth.log").write_text("".join(auth_log(600)))
    keys = ["data=table", "data.train=auth.log", "data.time=time", "data.entity=message.user", "logger=none"]
    ocad("train", *keys, "trainer.max_epochs=1", "output_dir=run").succeeded()
    Path("auth.log").write_text(
        "".join(auth_log(200, 1, DAY, {7: sudo("ana"), 20: "<img src=x onerror=alert()> seen"}))
    )
    ocad("score", "detector=run", "input=auth.log", "output=out.csv", "report=page.html").succeeded()
    tab.open()
    assert (len(tab.texts("#list-of-firsts li")), tab.texts("img"), tab.overflowing(390)) == (2, [], [])
    tab.choose(search="apt update")
    (found,) = tab.texts("#list-of-firsts li:not([hidden])")
    assert re.search(r"New to ana, after \d+ records. 2025-03-04 00:07:00, auth.log:8", found)


# Marks


def backup(host, start, seconds=600):
    return scan(host, start, seconds, seconds).assign(dst_port=873, state="SF", bytes=90_000)


def write_log(name, *odd, start=START):
    pd.concat([connections(2, seed=3, start=start, hosts=6), *odd]).sort_values("ts").to_csv(name, index=False)


@pytest.fixture
def show(tab, ocad, windows_file):
    """Write the page again, and open it."""

    def show(name, *keys, detector=windows_file, fpr=0.005):
        usual = [f"detector={detector}", f"input={name}", "output=out.csv", "report=page.html", f"fpr={fpr}"]
        ocad("score", *usual, *keys).succeeded()
        tab.open()

    return show


def taught(column, normal, **keys):
    """By verdict, this column of the rows that training takes from the saved file."""
    normal.to_csv("normal.csv", index=False)
    verdicts = UserTable(train="normal.csv", feedback="feedback.csv", **keys).prepared_set.verdicts
    return {verdict: sorted(rows.whole().numbers(column)) for verdict, rows in verdicts.items()}


def taught_windows(**keys):
    return taught("records", connections(), entity="host", window="5m", **keys)


def test_a_verdict_stays_with_its_day_and_training_takes_both_days(tab, show, ocad):
    write_log("monday.csv", backup("10.0.0.8", START + 600), backup("10.0.0.5", START + 3000))
    show("monday.csv")
    tab.mark("10.0.0.8", "false")
    tab.mark("10.0.0.5", "allowed")
    write_log("tuesday.csv", scan("10.0.0.8", START + DAY + 600, 400), scan("pc", START + DAY), start=START + DAY)
    tab.save("allow.txt")
    show("./tuesday.csv", "allow=allow.txt")
    assert tab.pressed("10.0.0.8") == []
    assert set(tab.save("feedback.csv").episode_start) == {"2023-11-14T22:10:00Z"}
    tab.mark("10.0.0.8", "true")
    tab.mark("pc", "allowed")
    assert tab.save("allow.txt") == ["host=10.0.0.5", "host=pc"]
    assert list(tab.save("feedback.csv").verdict) == ["false", "true"]
    connections().to_csv("normal.csv", index=False)
    keys = ["data=table", "model=graded", "data.train=normal.csv", "data.entity=host", "data.window=5m", "logger=none"]
    trained = ocad(
        "train", *keys, "fpr=0.005", "trainer.max_epochs=1", "data.feedback=feedback.csv", "output_dir=run"
    ).succeeded()
    assert "gives 2 true alert(s) and 2 false" in trained.err

    show("tuesday.csv", detector="run")
    assert tab.pressed("10.0.0.8") == ["True"]
    assert tab.pressed("pc") == ["Allowed"]
    tab.click("#earlier summary")
    assert tab.texts("#earlier bdi") == ["10.0.0.8", "10.0.0.5"]
    tab.click("#earlier li:last-child button")
    assert tab.save("allow.txt") == ["host=pc"]


def test_alerts_that_come_after_a_verdict_do_not_inherit_it(tab, show):
    first = backup("10.0.0.8", START + 600)
    write_log("live.csv", first)
    show("live.csv")
    tab.mark("10.0.0.8", "false")
    write_log("live.csv", first, scan("10.0.0.8", START + 6000, 400))
    show("live.csv")
    assert (tab.pressed("10.0.0.8"), tab.texts(".marks .minor")) == ([], ["Alerts: 2 false, 2 not judged"])
    tab.mark("10.0.0.8", "true")
    tab.save("feedback.csv")
    assert taught_windows() == {False: [300, 300], True: [200, 200]}

    write_log("live.csv", first, scan("10.0.0.8", START + 6000, 600, 900))
    show("live.csv")
    assert tab.texts(".marks .minor")[0] == "Alerts: 2 true, 2 false, 1 not judged"
    assert tab.save("feedback.csv").episode_end.max() == "2023-11-14T23:50:00Z"
    tab.mark("10.0.0.8", "true")
    assert list(tab.save("feedback.csv").episode_end) == ["2023-11-14T22:20:00Z", "2023-11-14T23:55:00Z"]
    tab.mark("10.0.0.8", "false")
    assert list(tab.save("feedback.csv").verdict) == ["false", "false"]


def test_a_piece_of_an_episode_keeps_its_verdict_when_another_piece_gets_a_new_one(tab, show):
    records = backup("10.0.0.8", START + 600, 4800)
    write_log("day.csv", records[:4500])
    show("day.csv")
    tab.mark("10.0.0.8", "false")
    write_log("day.csv", records[:300], records[3600:])
    show("day.csv")
    tab.mark("10.0.0.8", "true")
    assert tab.save("feedback.csv").set_index("verdict").episode_start.to_dict() == {
        "false": "2023-11-14T22:10:00Z",
        "true": "2023-11-14T23:10:00Z",
    }


def test_another_log_with_the_same_names_and_times_has_no_verdict(tab, show, detector_file):
    write_log("day.csv", backup("10.0.0.8", START + 600))
    show("day.csv")
    tab.mark("10.0.0.8", "false")
    write_log("day.csv", scan("10.0.0.8", START + 600))
    show("day.csv")
    assert tab.pressed("10.0.0.8") == []
    odd_flows(1).to_csv("day.csv", index=False)
    show("day.csv", detector=detector_file)
    tab.mark(line(2), "true")
    assert list(tab.save("feedback.csv").verdict) == ["true"]
    Path("other.html").write_bytes(Path("page.html").read_bytes())
    tab.open("other.html")
    assert tab.pressed(line(2)) == []


def odd_flows(seed):
    return flows(4, seed).assign(host="10.0.0.1", duration=50, bytes=[seed * 10_000 + row for row in range(4)])


def line(number):
    return f"Line {number}"


def test_two_tabs_keep_each_others_marks(tab, show, detector_file):
    odd_flows(1).to_csv("day.csv", index=False)
    show("day.csv", detector=detector_file)
    first = tab.browser.current_window_handle
    tab.browser.switch_to.new_window("tab")
    try:
        tab.open()
        tab.mark(line(2), "true")
        tab.mark(line(3), "true")
        tab.mark(line(5), "allowed")
    finally:
        tab.browser.close()
        tab.browser.switch_to.window(first)
    tab.mark(line(4), "false")
    tab.mark(line(3), "false")
    assert tab.pressed(line(2)) == ["True", "Allowed"]
    tab.open()
    assert tab.save("allow.txt") == ["host=10.0.0.1"]
    assert tab.save("feedback.csv")[["line", "verdict"]].values.tolist() == [[2, "true"], [4, "false"], [3, "false"]]


def test_rounds_with_other_columns_names_folders_and_features_make_one_file(tab, show, ocad, detector_file, caplog):
    barely_trained(flows(600).drop(columns="secure")).save("other.safetensors")
    odd_flows(1).to_csv("day.csv", index=False)
    show("day.csv", "keep=[service]", detector=detector_file)
    tab.mark(line(2), "false")
    tab.mark(line(3), "false")
    Path("day.csv").rename("monday.csv")
    show(Path("monday.csv").resolve(), detector="other.safetensors")
    assert tab.pressed(line(2)) == ["False"]
    tab.mark(line(3), "true")

    Path("logs").mkdir()
    with chdir("logs"):
        odd_flows(2).to_csv("day.csv", index=False)
        keys = ["input=day.csv", "keep=[packets]", "output=out.csv", "report=../page.html"]
        ocad("score", f"detector={detector_file}", *keys).succeeded()
    tab.open()
    assert tab.pressed(line(2)) == tab.pressed(line(3)) == []
    tab.mark(line(2), "true")
    assert len(tab.save("feedback.csv")) == 3
    everything = {False: [10_000], True: [10_001, 20_000]}
    assert taught("bytes", flows(300)) == taught("bytes", flows(300), drop=["duration"]) == everything
    assert "left out" not in caplog.text

    Path("monday.csv").rename("archive.csv")
    odd_flows(3).assign(service=odd_flows(1).service).to_csv("monday.csv", index=False)
    assert taught("bytes", flows(300)) == taught("bytes", flows(300), drop=["duration"]) == {True: [20_000]}
    assert "2 verdict(s) are left out" in caplog.text
    assert taught("bytes", flows(300), feedback_from=["logs/day.csv", "archive.csv"]) == everything


def stored(tab):
    return tab.browser.execute_script("return JSON.stringify(localStorage)")


def test_a_rows_mark_outlasts_its_secrets_being_shown_or_dropped(tab, show, detector_file):
    def logins(rows, first=0):
        return rows.assign(password=[f"hunter{first + row}x" for row in range(len(rows))])

    barely_trained(logins(flows(300))).save("with.safetensors")
    logins(odd_flows(1)).to_csv("day.csv", index=False)
    show("day.csv", detector="with.safetensors")
    tab.mark(line(2), "false")
    show("day.csv", "keep=[password]", detector="with.safetensors")
    assert tab.pressed(line(2)) == ["False"]
    tab.mark(line(3), "true")
    tab.mark(line(4), "allowed")
    assert "hunter" not in stored(tab)
    show("day.csv", detector=detector_file)
    assert (tab.pressed(line(2)), tab.pressed(line(3))) == (["False"], ["True"])
    tab.save("feedback.csv")
    assert taught("bytes", logins(flows(300))) == {False: [10_000], True: [10_001]}
    logins(odd_flows(1), first=9).to_csv("day.csv", index=False)
    show("day.csv", detector="with.safetensors")
    assert tab.pressed(line(2)) == []


def test_the_marks_of_a_secret_entity_are_the_same_whether_it_is_shown_or_masked(tab, show):
    secret = "app?token=hunter2hunter2"
    write_log("day.csv", scan(secret, START + 600))
    show("day.csv", "keep=[host]")
    tab.mark(secret, "true")
    tab.save("feedback.csv")
    assert taught_windows() == {True: [300, 300]}
    show("day.csv")
    hidden = next(title for title in tab.texts(".title") if title.startswith("app?token=masked-"))
    assert tab.pressed(hidden) == ["True"]
    assert "hunter" not in stored(tab)
    tab.mark(hidden, "allowed")
    show("day.csv", "keep=[host]")
    assert tab.pressed(secret) == ["Allowed"]


def test_an_episode_across_a_rotation_is_learnt_whole_or_not_at_all(tab, show):
    odd = [backup("pc", START + 3000, 900), scan("pc", START + 3900, 3000, 300)]
    write_log("live.csv", *odd)
    show("live.csv")
    tab.mark("pc", "false")
    tab.save("feedback.csv")
    records = pd.read_csv("live.csv")
    is_old = records.ts < START + 3100
    records[is_old].to_csv("live.csv.1", index=False)
    records[~is_old].to_csv("live.csv", index=False)
    assert taught_windows() == {False: [300, 300, 300, 3000]}
    Path("live.csv.1").unlink()
    with pytest.raises(InputError, match="a part of the episode"):
        taught_windows()


def test_a_silence_is_learnt_from_the_whole_input_of_its_round(tab, show):
    write_log("day1.csv", scan("10.0.0.8", START + 600))
    later = connections(1, seed=4, start=START + 7200, hosts=6)
    later[(later.host != "10.0.0.4") | ~later.ts.between(START + 8100, START + 9900)].to_csv("day2.csv", index=False)
    show("day*.csv")
    tab.mark("10.0.0.4", "false")
    tab.save("feedback.csv")
    assert taught_windows()[False].count(0) == 6
    tab.mark("10.0.0.8", "true")
    tab.save("feedback.csv")
    verdicts = taught_windows()
    assert (verdicts[False].count(0), verdicts[True]) == (6, [300, 300])


def test_the_page_says_if_the_browser_refuses_to_store_and_still_saves(tab, show, detector_file):
    odd_flows(1).to_csv("day.csv", index=False)
    show("day.csv", detector=detector_file)
    tab.mark(line(2), "true")
    warning = tab.browser.find_element("id", "unstored")
    assert not warning.is_displayed()
    tab.browser.execute_script("Storage.prototype.setItem = () => { throw new DOMException('', 'QuotaExceededError') }")
    tab.mark(line(3), "false")
    assert warning.is_displayed()
    assert list(tab.save("feedback.csv").verdict) == ["true", "false"]


def test_an_older_pages_marks_stay_and_count_if_they_say_what_was_judged(tab, show, detector_file):
    key = "`ocad ${location.pathname} ${document.title}`"
    store = f"localStorage.setItem({key}, JSON.stringify(arguments[0]))"
    write_log("day.csv", scan("10.0.0.8", START + 600))
    show("day.csv")
    by_name = [["10.0.0.8", "false"], ["10.0.0.77", "allowed"]]
    tab.browser.execute_script(store, by_name)
    tab.open()
    assert tab.pressed("10.0.0.8") == []
    assert any(text.startswith("10.0.0.8: False") for text in tab.texts("#earlier li"))
    assert tab.save("allow.txt") == ["host=10.0.0.77"]
    assert tab.browser.execute_script(f"return JSON.parse(localStorage.getItem({key}))") == by_name

    odd_flows(1).to_csv("rows.csv", index=False)
    show("rows.csv", detector=detector_file)
    tab.browser.execute_script(store, [[Path("out.csv").read_text().splitlines()[1], "false"]])
    show("rows.csv", "keep=[service]", detector=detector_file)
    assert tab.pressed(line(2)) == ["False"]
    tab.mark(line(2), "false")
    tab.open()
    assert tab.pressed(line(2)) == []
