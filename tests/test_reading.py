"""Logs in every format and spelling, against the rows that went into them."""

import datetime
import json
import subprocess
import sys

import h5py
import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage

import bellflow
from bellflow import UsageError
from bellflow.cli import main
from bellflow.errors import install_command
from bellflow.logs import dataset, delimited

HEADER = ["episode", "obs_0", "obs_1", "action_0", "reward", "terminated", "note"]
ROWS = [[row // 100, row + 0.5, -row / 8, (row % 7) / 4, row % 3, row == 99, "ok"] for row in range(300)]


@pytest.fixture(autouse=True, params=[False, True], ids=["one block", "many blocks"])
def _blocks(request, monkeypatch):
    """With small blocks, small files take the fast path too."""
    if request.param:
        monkeypatch.setattr(delimited, "_FIRST_BLOCK_BYTES", 128)
        monkeypatch.setattr(delimited, "_BLOCK_BYTES", 1024)


def text(rows=ROWS, header=HEADER, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in [header, *rows])


def read_text(content, name="log.csv", **columns):
    with open(name, "wb") as file:  # noqa: PTH123
        file.write(content.encode() if isinstance(content, str) else content)
    return bellflow.read(name, **columns)


def edited(row, column, value):
    rows = [list(cells) for cells in ROWS]
    rows[row][HEADER.index(column)] = value
    return rows


def pairs(log):
    """Each transition, by the first observation column before and after."""
    known = ~np.isnan(log.next_observations[:, 0])
    return list(zip(log.observations[known, 0], log.next_observations[known, 0], strict=True))


def assert_clean(log):
    np.testing.assert_array_equal(log.observations, [row[1:3] for row in ROWS])
    np.testing.assert_array_equal(log.actions, [row[3:4] for row in ROWS])
    np.testing.assert_array_equal(log.rewards, [row[4] for row in ROWS])
    assert (log.lengths.tolist(), log.terminated.tolist()) == ([100] * 3, [True, False, False])
    assert (log.transitions, log.mean_return) == (297, 100)


SPELLINGS = {
    "clean": text(),
    "tabs": text(separator="\t"),
    "bars": text(separator="|"),
    "aligned with spaces": text(separator="   "),
    "space after commas": text(separator=", "),
    "decimal commas": text(separator=";").replace(".", ","),
    "decimal commas and tabs": text(separator="\t").replace(".", ","),
    "quoted decimal commas": text([[f'"{cell}"'.replace(".", ",") for cell in row] for row in ROWS]),
    "byte-order mark": "\ufeff" + text(),
    "windows": text().replace("\n", "\r\n"),
    "old mac": text().replace("\n", "\r"),
    "doubled line ends": text().replace("\n", "\r\r\n"),
    "no last line end": text().rstrip(),
    "title": 'Rig 3, "Tuesday\nsaved by;someone\n\n' + text(),
    "commented header": "# " + text(),
    "units": text([["", "m", "m/s", "N", "-", "", ""], *ROWS]),
    "empty rows": text([*ROWS[:150], [], [" "], [""] * 7, *ROWS[150:], [], [""] * 7]),
    "totals": text([*ROWS, ["Total", 1, 2, 3, 4, "", ""]]),
    "footer": text([*ROWS, ["exported at noon"]]),
    "trailing separator": text().replace("\n", ",\n"),
    "trailing separator below the header": text([[*row, ""] for row in ROWS]),
    "header as typed": text(header=[" Episode", "OBS_0 ", "Obs 1", "ACTION_0", "Reward ", "Terminated", "x"]),
    "reversed columns": text([row[::-1] for row in ROWS], HEADER[::-1]),
    "typographic minus": text().replace("-", "\N{MINUS SIGN}"),
    "flags as words": text().replace("False", "no").replace("True", "YES"),
    "flags left empty": text().replace("False", "").replace("True", "1"),
    "labels only where they change": text(
        [["" if row % 100 else f"run {row}", *ROWS[row][1:]] for row in range(300)]
    ),
    "junk: a stray quote": text(edited(150, "note", '5" pipe')),
    "junk: a quoted line break": text(edited(150, "note", '"two\nlines, here"')),
    "junk: a bare separator": text(edited(150, "note", "hot, very")),
    "junk: not UTF-8": text(edited(150, "note", "20 °C")).encode("latin-1"),
    "torn last row": text() + "2,300.5,-3",
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_table_as_people_save_it_reads_as_the_clean_one(spelling):
    assert_clean(read_text(SPELLINGS[spelling]))


def test_typed_tables_read_as_the_clean_one():
    frame = pd.DataFrame(ROWS, columns=HEADER)
    frame.to_parquet("log[1].PARQUET")
    book = openpyxl.Workbook()
    book.active.append(["About this file"])
    sheet = book.create_sheet("data")
    for row in [["A title"], [], HEADER, *edited(7, "obs_0", "7.5")]:
        sheet.append(row)
    book.save("log.xlsx")
    for log in ("log[1].PARQUET", "log.xlsx", frame, pl.from_pandas(frame), frame.to_dict("list")):
        assert_clean(bellflow.read(log))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (text(edited(150, "obs_1", "about 3")), r"log.csv, row 152, column 'obs_1' \('about 3'\)"),
        (text(edited(150, "obs_1", "1,234.5")), "row 152 has 8 cells"),
        (text(edited(150, "obs_1", "1,234.5")).replace("\n", ",\n"), "row 152 has 9 cells"),
        (text([*ROWS[:99], [], [], *edited(150, "obs_1", "x")[99:]]), "row 154, column 'obs_1'"),
        (text(edited(150, "obs_1", '"1,234"')), "comma in a number at row 152, column 'obs_1'"),
        (text(edited(150, "obs_1", "1_234,5"), separator=";").replace(".", ",").replace("1_2", "1.2"), "row 152"),
        ('obs_0,action_0\n"1,234",1\n"2,500",2\n', "row 2, column 'obs_0'.*decimals or thousands"),
        (text(edited(150, "terminated", 2)), "row 152, column 'terminated'"),
        (text(edited(150, "note", '"open')), "row 152: a quote is left open"),
        (text(header=[*HEADER[:-1], "OBS_1 "]).replace("obs_1", "Obs_1"), "twice, as columns 3 and 7"),
        (text().replace("obs_1", "obs_2"), "no column 'obs_1'"),
        (text().replace("obs_0", "angle"), "'angle'.*--state and --action"),
        (text([]), "no rows of data"),
        ("", "no header"),
        (text().encode("utf-16"), "not UTF-8"),
    ],
    ids=lambda value: value[:30] if len(value) < 60 else "",
)
def test_what_is_ambiguous_is_refused_with_its_place(content, message):
    with pytest.raises(UsageError, match=message):
        read_text(content)


@pytest.mark.parametrize("gap", ["", "NaN", "n/a", "#DIV/0!", "inf"])
@pytest.mark.parametrize(("column", "lost"), [("obs_1", 2), ("action_0", 1), ("reward", 0)])
def test_a_gap_never_joins_rows_that_were_not_neighbours(gap, column, lost):
    log = read_text(text(edited(150, column, gap)))
    assert log.transitions == len(pairs(log)) == 297 - lost
    assert all(after == before + 1 for before, after in pairs(log))
    assert log.steps[-101] == 99


def test_an_episode_whose_first_row_is_a_gap_still_counts_once():
    assert read_text(text(edited(200, "obs_0", ""))).mean_return == (300 - ROWS[200][4]) / 3


@pytest.mark.parametrize("row", [["", "", "", "", "", "", "sensor off"], HEADER, ["# paused"]])
def test_a_row_without_data_between_rows_cuts_them_apart(row):
    assert (149.5, 150.5) not in pairs(log := read_text(text([*ROWS[:150], row, *ROWS[150:]])))
    assert log.transitions == 296


@pytest.mark.parametrize("seed", range(5))
def test_under_random_gaps_and_flags_the_transitions_are_exactly_the_neighbouring_pairs(seed):
    no_state, no_action, ends, new = np.random.default_rng(seed).random((4, 200)) < 0.1
    frame = {
        "obs_0": np.where(no_state, np.nan, np.arange(200)),
        "action_0": np.where(no_action, np.nan, 0),
        "truncated": ends & ~no_action,
        "episode": new.cumsum(),
    }
    usable = ~no_state & ~no_action
    expected = usable[:-1] & ~no_state[1:] & ~new[1:] & (~frame["truncated"][:-1] | no_action[1:])
    assert pairs(bellflow.read(frame)) == [(row, row + 1) for row in np.flatnonzero(expected)]


@pytest.mark.parametrize(
    "spell",
    [
        lambda at: at.timestamp(),
        lambda at: str(at.timestamp()).replace(".", ","),
        lambda at: at.isoformat(),
        lambda at: f"{at:%Y-%m-%dT%H:%M:%S.%f}Z",
        lambda at: f"{at:%Y-%m-%d %H:%M:%S}+02:00",
        lambda at: f"{at:%d.%m.%Y %H:%M:%S}",
        lambda at: f"{at:%m/%d/%y %I:%M:%S %p}",
        lambda at: f"{at:%d %b %Y %H:%M:%S}",
        lambda at: f"{at:%H:%M:%S}",
    ],
)
def test_a_jump_in_time_cuts_an_episode(spell):
    seconds = [*range(40), *range(41, 100), *range(10, 50)]
    times = [datetime.datetime(2024, 3, 1, 12, 59) + datetime.timedelta(seconds=second) for second in seconds]
    content = text([[spell(at), row, 0] for row, at in enumerate(times)], ["Time", "obs_0", "action_0"], ";")
    assert read_text(content, time="time").lengths.tolist() == [40, 59, 40]
    assert bellflow.read(pd.DataFrame({"t": times, "obs_0": 0, "action_0": 0}), time="t").lengths.tolist() == [
        40,
        59,
        40,
    ]


def test_a_clock_coarser_than_the_steps_is_no_jump():
    ticks = [row // 5 + 3 * (row >= 50) for row in range(100)]
    assert bellflow.read({"t": ticks, "obs_0": ticks, "action_0": ticks}, time="t").lengths.tolist() == [50, 50]


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (["01/02/2024 23:59:58", "01/02/2024 23:59:59", "02/02/2024 00:00:00"], "row 4.*day or the month"),
        (["2024-01-01", "2024-01-02", "day 3"], "row 4, column 't'"),
        ([3, 2, 1], "backwards"),
    ],
)
def test_unclear_times_are_refused(times, message):
    with pytest.raises(UsageError, match=message):
        read_text(text([[time, 0, 0] for time in times], ["t", "obs_0", "action_0"]), time="t")


def test_files_are_matched_by_name_and_each_starts_an_episode():
    first = read_text("T (°C),t,u\n1,10,0\n2,20,0\n", state=["T (°C)", "t"], action="U")
    second = bellflow.read({"t": [30, 40], "u": [0, 0], "T (°C)": [3, 4]}, state=["t", "T (°C)"], action="u")
    both = bellflow.read([first, second])
    assert both.observations.tolist() == [[1, 10], [2, 20], [3, 30], [4, 40]]
    assert (pairs(both), both.columns.state, both.mean_return) == ([(1, 2), (3, 4)], ("T (°C)", "t"), None)


def test_inspect_says_what_was_read_and_left_out(capsys):
    read_text(text([[row, 0] for row in range(1_000)], ["obs_0", "action_0"]))
    assert main(["inspect", "log.csv"]) == 0
    assert "999 transitions in 1 episode" in capsys.readouterr().out
    read_text(text([*edited(150, "obs_0", ""), [], [3, 0, 0, 0, 0, False, ""]]))
    main(["inspect", "log.csv", "--json"])
    found = json.loads(capsys.readouterr().out)
    assert [found[key] for key in ("episodes", "transitions", "observation_size", "action_size")] == [5, 295, 2, 1]
    assert found["cuts"] == {
        "terminated": 1,
        "a gap in a used column": 1,
        "a new episode is marked": 2,
        "the data ends": 1,
    }
    assert sorted(found["left_out"].values()) == [1, 1, 5]


@pytest.mark.parametrize("shape", [(5,), (5, 1)])
def test_d4rl_never_joins_a_terminal_row_to_the_next_episode(shape):
    arrays = {
        "observations": np.array([[0.0], [1], [2], [100], [101]]),
        "actions": np.zeros((5, 1)),
        "rewards": np.arange(5.0).reshape(shape),
        "terminals": (np.arange(5) == 2).reshape(shape),
    }
    with h5py.File("log.hdf5", "w") as file:
        file.update(arrays | {"infos/qpos": np.zeros(3)})
    log = bellflow.read("log.hdf5")
    assert pairs(log) == [(0, 1), (1, 2), (100, 101)]
    assert (log.rewards[2], log.terminated.tolist()) == (2, [True, False])
    with_next = arrays | {"next_observations": arrays["observations"] + 1, "timeouts": np.arange(5) == 0}
    assert pairs(log := bellflow.read(with_next)) == [(x, x + 1) for x in (0, 1, 2, 100, 101)]
    assert log.lengths.tolist() == [1, 2, 2]


@pytest.mark.parametrize(
    ("arrays", "expected"),
    [
        ({"obs": [0, 1, 5, 6], "episode_starts": [1, 0, 1, 0]}, [(0, 1), (5, 6)]),
        ({"obs": [0, 1, 2, 5, 6, 7], "dones": [0, 1, 0, 1]}, [(0, 1), (1, 2), (5, 6), (6, 7)]),
        ({"states": [0, 1, 2, 3, 4]}, [(0, 1), (1, 2), (2, 3), (3, 4)]),
        ({"states": [0, 1, 2]}, [(0, 1), (1, 2)]),
        ({"obs": [5, 0, 9, 2], "next_obs": [6, 1, 10, 3]}, [(5, 6), (0, 1), (9, 10), (2, 3)]),
        (
            {"obs": [[[0], [1], [2]], [[5], [6], [7]]], "actions": np.zeros((2, 2, 1))},
            [(0, 1), (1, 2), (5, 6), (6, 7)],
        ),
    ],
)
def test_the_usual_layouts_of_arrays(arrays, expected):
    np.savez("log.npz", **{"actions": np.zeros(4), "episode_returns": [0.0]} | arrays)
    assert pairs(bellflow.read("log.npz")) == expected


def test_done_at_a_recurring_longest_length_is_a_time_limit():
    log = bellflow.read({"obs": np.arange(8), "actions": np.zeros(8), "dones": [0, 0, 1, 0, 1, 0, 0, 1]})
    assert log.terminated.tolist() == [False, True, False]


@pytest.mark.parametrize("storage_format", ["hdf5", "arrow", "parquet"])
def test_minari_loads_with_no_usable_spec_and_with_an_observation_short(storage_format, tmp_path):
    box = spaces.Box(-9, 9, (1,))
    storage = MinariStorage.new(tmp_path / "data", spaces.Dict(x=box), box, data_format=storage_format)
    flags = np.array([False, True])
    seen = [[0, 1, 2], [5, 6] if storage_format == "hdf5" else [5, 6, 7]]
    storage.update_episodes(
        EpisodeBuffer(
            None,
            None,
            None,
            {"x": np.float32(x)[:, None]},
            np.zeros((2, 1), "f"),
            np.ones(2),
            flags,
            ~flags & flags,
        )
        for x in seen
    )
    storage.update_metadata({"env_spec": "not a spec"})
    assert pairs(bellflow.read(tmp_path)) == [(x, x + 1) for episode in seen for x in episode[:-1]]

    metadata = json.loads((tmp_path / "data/metadata.json").read_text())
    del metadata["action_space"]
    (tmp_path / "data/metadata.json").write_text(json.dumps(metadata))
    with pytest.raises(UsageError, match="would import the code"):
        bellflow.read(tmp_path)


def test_pickles_damage_and_oversize_are_refused(monkeypatch):
    np.savez("objects.npz", obs=np.array([{}], object), actions=[0])
    with pytest.raises(UsageError, match="no pickle is opened"):
        bellflow.read("objects.npz")
    for name, message in [
        ("a.pkl", "pickle"),
        ("a.npz", "damaged"),
        ("a.parquet", "Cannot read"),
        ("a.h5", "Cannot"),
    ]:
        with pytest.raises(UsageError, match=message):
            read_text("not this format", name)
    with pytest.raises(UsageError, match="No such file"):
        bellflow.read("missing.csv")
    with pytest.raises(UsageError, match="5 observations for 2 actions"):
        bellflow.read({"obs": np.zeros(5), "actions": np.zeros(2)})

    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1000000"] = 1
    book.save("stray.xlsx")
    with pytest.raises(UsageError, match="XFD1000000"):
        bellflow.read("stray.xlsx")

    monkeypatch.setattr(dataset, "MAX_NUMBERS", 500)
    np.savez_compressed("big.npz", obs=np.zeros(400), actions=np.zeros(400))
    pd.DataFrame(ROWS, columns=HEADER).to_parquet("big.parquet")
    for read in (lambda: bellflow.read("big.npz"), lambda: bellflow.read("big.parquet"), lambda: read_text(text())):
        with pytest.raises(UsageError, match="limit of 500 numbers"):
            read()


def test_reading_imports_no_jax_and_a_missing_library_names_its_extra():
    read_text(text())
    script = "import bellflow, sys; bellflow.inspect('log.csv'); assert 'jax' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
    script = "import sys; sys.modules['polars'] = None; from bellflow.cli import main; main(['inspect', 'log.csv'])"
    assert (
        install_command("logs")
        in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    )
