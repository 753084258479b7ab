import gzip
from datetime import date, datetime, time

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from chispa import assert_df_equality

from lsplm_spark import InputError
from lsplm_spark.features.survey import Numbers
from lsplm_spark.features.working_columns import LABEL
from lsplm_spark.spark.failures import readable_failures
from lsplm_spark.spark.tables.days import DayRange, day_of
from lsplm_spark.spark.tables.header import Header
from lsplm_spark.spark.tables.labels import Classes, read_labels
from lsplm_spark.spark.tables.settings import Reading
from lsplm_spark.spark.tables.sources import read_source
from tests.writing import write_target

LONG = "12345678901234567890"
CLEAN = f'id,note,y\n007,"a, ""b""",1\n{LONG},,0\n'


def read(spark, file, content, **reading):
    file.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_source(spark, str(file), Reading(**reading)).frame


@pytest.mark.parametrize(
    ("name", "content", "reading"),
    [
        ("a.csv", CLEAN, {}),
        ("a.CSV", "\ufeff" + CLEAN.replace("\n", "\r\n\r\n") + ",,\r\n", {}),
        ("a.csv.gz", gzip.compress(CLEAN.encode(), mtime=0), {}),
        ("a.tsv", f'id\tnote\ty\n007\ta, "b"\t1\n{LONG}\t\t0', {}),
        (
            "a.data",
            f'007; a, "b"; 1\n{LONG}; ?; 0',
            {"columns": ["id", "note", "y"], "options": {"sep": ";", "nullValue": "?"}},
        ),
        ("a.csv", f'"id";"note";"y"\n007;"a, ""b""";1\n{LONG};;0', {}),
        ("a.csv", CLEAN, {"options": {"sep": ";"}}),  # as remembered from the training data
        ("a.csv", "Clicks of May,,\n,,\n" + CLEAN, {}),
        ("a.csv", "Clicks of May\nby Sales\n\n" + CLEAN, {}),
        ("a.csv", f'sep=;\nid;note;y\n007;"a, ""b""";1\nid;note;y\n{LONG};;0', {}),
        ("a.csv", CLEAN + "1,2\n1,2,3,4\n", {"skip_malformed": True}),
        ("a.jsonl", f'{{"id": "007", "note": "a, \\"b\\"", "y": 1}}\n\n{{"id": {LONG}, "y": 0}}', {}),
    ],
)
def test_text_files_keep_the_spelling_of_ids(spark, tmp_path, name, content, reading):
    expected = spark.createDataFrame([("007", 'a, "b"', "1"), (LONG, None, "0")], "id string, note string, y string")
    assert_df_equality(read(spark, tmp_path / name, content, **reading), expected, ignore_row_order=True)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", CLEAN + "9,short\n", r"a\.csv has a malformed line \(1 in all\): '9,short'"),
        ("a.csv", "id note y\n1 2 3", r"data\.options\.sep"),
        ("a.json", '[\n{"id":\n1}\n]', "multiLine"),
        ("a.csv", CLEAN + '9,x,"open\n10,y,1\n', "never closed"),
        ("a.csv", (CLEAN + "9,x,1\n" * 30_000 + "9,é,1").encode("latin-1"), "UTF-8"),
        ("a.csv", CLEAN.replace("b", "é").encode("latin-1"), "UTF-8"),
        ("a.csv", CLEAN.encode("utf-16"), "UTF-8"),
        ("a.tsv", 'y\tquery\n1\t"best shoes\n0\that\n0\ttv 55"\n', "whole rows"),
        ("a.csv", "", "no rows"),
        ("a.json", '{"id": 1}\n{"id": ', r"a\.json has a malformed line"),
        ("a.data", CLEAN, r"data\.format"),
    ],
)
def test_an_unclear_file_gets_a_message_that_names_the_cause(spark, tmp_path, name, content, cause):
    with pytest.raises(InputError, match=cause):
        read(spark, tmp_path / name, content)


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("size (w,h,d);y\n1,2,3;0", {"sep": ";"}, [{"size (w,h,d)": "1,2,3", "y": "0"}]),
        ("size (w,h,d);y\nbig;0", {}, [{"size (w,h,d)": "big", "y": "0"}]),
        ("a,y\nbad \ufffd,0", {}, [{"a": "bad \ufffd", "y": "0"}]),
        ('y,a\n0,"two\nlines, too"\n1,b', {}, [{"y": "0", "a": "two\nlines, too"}, {"y": "1", "a": "b"}]),
        ('a,y\n5" screen,0\nb,1', {}, [{"a": '5" screen', "y": "0"}, {"a": "b", "y": "1"}]),
        ("a::y\nb::1", {"sep": "::"}, [{"a": "b", "y": "1"}]),
        ("a,y\né,1".encode("latin-1"), {"encoding": "ISO-8859-1"}, [{"a": "é", "y": "1"}]),
        ("a;y\n€;1".encode("cp1252"), {"encoding": "cp1252"}, [{"a": "€", "y": "1"}]),
        ("a\ty\r\n上\t1\r\n".encode("utf-16"), {"encoding": "UTF-16"}, [{"a": "上", "y": "1"}]),
        ("\ufeffa,y\né,1\n".encode("utf-16-le"), {"encoding": "UTF-16LE"}, [{"a": "é", "y": "1"}]),
        ("a,y\né,1".encode("utf-8-sig"), {"encoding": "utf-8-sig"}, [{"a": "é", "y": "1"}]),
        (
            "Clicks, May\na;y\n1,5;0\n2,5;1\n3,5;1",
            {},
            [{"a": f"{n}.5", "y": y} for n, y in zip("123", "011", strict=True)],
        ),
        ("a;b;c;d\n1.250,5;1,250;1.250;1,2,3", {}, [{"a": "1250.5", "b": "1.250", "c": "1250", "d": "1,2,3"}]),
        ("a\tb\n-0,125\t1.125", {}, [{"a": "-0.125", "b": "1.125"}]),
        ('a,b\n"3,17",1.125', {}, [{"a": "3,17", "b": "1.125"}]),
        ("a,y\n①,1".encode("cp932"), {"encoding": "MS932"}, [{"a": "①", "y": "1"}]),
        ("a,y\né,1".encode("mac-roman"), {"encoding": "MacRoman"}, [{"a": "é", "y": "1"}]),
        ("a;b\n1,250;1.5", {}, [{"a": "1,250", "b": "1.5"}]),  # it may be English, and is refused as a number
    ],
)
def test_awkward_text_is_read_as_written(spark, tmp_path, content, options, expected):
    assert [row.asDict() for row in read(spark, tmp_path / "a b%.csv", content, options=options).collect()] == expected


@pytest.mark.parametrize(
    "text", ["y,tags,ad\n" + "1,a|b,7\n" * 9 + "0,a|b\n", "y,a,b,,,,\n1,2,3,,,,note\n" + "1,2,3,,,,\n" * 3]
)
def test_a_header_is_not_taken_for_a_title(text):
    header = Header.of(text, {}, "a.csv")
    assert (header.separator, header.cells[0], header.titles) == (",", "y", [])


def test_each_file_may_have_a_title_of_its_own(spark, tmp_path):
    for name, title in (("a", ""), ("b", "Monday\nClicks\n"), ("c", "Tuesday,\n")):
        (tmp_path / f"{name}.csv").write_text(f"{title}id,y\n{name},1\n")
    assert sorted(row.id for row in read_source(spark, str(tmp_path), Reading()).frame.collect()) == ["a", "b", "c"]


@pytest.mark.parametrize("name", ["dt=2026-12-0{}/part.parquet", "{}.parquet"])
def test_days_whose_types_differ_are_read_as_one_and_a_true_clash_is_named(spark, tmp_path, name):
    moment, big = datetime(2026, 12, 1, 23, 30), 2**53 + 1
    days = [
        {"id": [big], "price": [2], "note": ["a"], "tags": [[1]], "at": pa.array([moment], pa.timestamp("ns"))},
        {"id": [7.0], "price": [2.5], "note": [None], "tags": [[]], "at": pa.array([moment], pa.timestamp("us"))},
        {"id": [float("nan")], "price": [None], "note": ["c"], "tags": [[2.0]], "at": [None]},
        {"id": [[1]]},
    ]

    def write(day):
        (file := tmp_path / name.format(day + 1)).parent.mkdir(exist_ok=True)
        pq.write_table(pa.table(days[day]), file)
        return read_source(spark, str(tmp_path), Reading()).frame

    for day in range(3):
        frame = write(day)
        assert frame.selectExpr("max(string(at))").first()[0] == "2026-12-01 23:30:00"
    found = {tuple(map(repr, row)) for row in frame.select("id", "price", "note", "tags").collect()}
    assert found == {(str(big), "2.0", "'a'", "[1]"), ("7", "2.5", "None", "[]"), ("None", "None", "'c'", "[2]")}
    assert len(write(3).select("price").collect()) == 4
    with (
        pytest.raises(InputError, match=r'"id" holds .*array<bigint> in \S*(2026-12-04|4\.parquet)'),
        readable_failures(),
    ):
        write(3).collect()


@pytest.mark.parametrize("log", ["_delta_log/0.json", ".hoodie/a", "metadata/v1.metadata.json"])
def test_a_folder_with_a_transaction_log_is_neither_read_nor_written_as_plain_files(spark, tmp_path, log):
    spark.range(2).selectExpr("id as score", "'2026-12-01' as dt").write.partitionBy("dt").parquet(str(tmp_path / "t"))
    (tmp_path / "t" / log).parent.mkdir()
    (tmp_path / "t" / log).write_text("{}")
    for path in (tmp_path / "t", tmp_path / "t/dt=2026-12-01", tmp_path / "t/*"):
        with pytest.raises(InputError, match="table:db"):
            read_source(spark, str(path), Reading())
    with pytest.raises(InputError, match="table:db"):
        write_target(spark.range(1), str(tmp_path / "t"), DayRange("dt", date(2026, 12, 1)), "v1")


def test_days_in_words_and_with_zones_and_none_that_is_in_doubt(spark):
    first = ["1 Dec 2026", "01-DEC-2026", "December 1, 2026", "Tue, 1st December 2026", "1.12.2026", "2026/12/1"]
    first += ["2026-12-01 23:59:59", "2026-11-30T23:30:00-05:00", "2026120123", "20261201.0"]
    frame = spark.createDataFrame([(text,) for text in [*first, "12/01/2026"]], "dt string")
    assert [row[0] for row in frame.select(day_of(frame, "dt")).collect()] == ["2026-12-01"] * len(first) + [
        "12/01/2026"
    ]
    assert spark.conf.get("spark.sql.session.timeZone") == "UTC"


def test_files_may_have_unnamed_columns_but_not_different_headers(spark, tmp_path):
    (tmp_path / "a.csv").write_text(",id,y,\n0,a,1,\n")
    (tmp_path / "b.csv").write_text(",ID,y,\n0,b,0,\n")
    rows = read_source(spark, str(tmp_path), Reading()).frame.select("id", "y").collect()
    assert sorted(map(tuple, rows)) == [("a", "1"), ("b", "0")]
    (tmp_path / "c.csv").write_text(",y,id,\n0,1,c,\n")
    with pytest.raises(InputError, match=r"c\.csv"):
        read_source(spark, str(tmp_path), Reading())


def test_a_measure_is_never_silently_read_as_ids():
    def measures(*values):
        return ["x"] * Numbers.of(pa.array(values, pa.string()), "x").are_decimals("x")

    assert measures("1.5", " 2", "n/a", "\\N", None) == ["x"]
    for ids in (["1", "2", "NA"], ["10.0.0.1", "10.0.0.2"], ["1.2", "1.2.3", "beta"], [None]):
        assert measures(*ids) == []
    for unclear in (["1,5", "2"], ["$3.5"], ["3.5", "1,250.75"], ["1.5"] * 20 + ["#DIV/0!"]):
        with pytest.raises(InputError, match=r"data\.ids"):
            measures(*unclear)


def test_orc_and_libsvm_are_known_by_their_names(spark, tmp_path):
    spark.range(3).write.orc(str(tmp_path / "table"))
    assert_df_equality(
        read_source(spark, str(tmp_path / "table"), Reading()).frame,
        spark.range(3),
        ignore_nullable=True,
        ignore_row_order=True,
    )
    (row,) = read(spark, tmp_path / "a.libsvm", "-1 3:0.5").collect()
    assert (row.label, list(row.features.indices), list(row.features.values)) == (-1, [2], [0.5])


@pytest.mark.parametrize("day", ["concat('2026-12-0', id)", "20261200 + id", "make_date(2026, 12, int(id))"])
def test_every_spelling_of_days_gives_the_same_window(spark, tmp_path, day):
    frame = spark.range(1, 6).where("id != 2").selectExpr("id", f"{day} as dt")
    frame.write.partitionBy("dt").parquet(str(tmp_path / "parted"))
    frame.write.parquet(str(tmp_path / "flat"))
    next(min((tmp_path / "parted").glob("dt=*")).glob("*.parquet")).write_text("not read, so never noticed")
    for name in ("parted", "flat"):
        for last, expected in ((date(2026, 12, 4), [3, 4]), (None, [4, 5])):
            found = read_source(spark, str(tmp_path / name), Reading(), DayRange("dt", last, 2)).frame
            assert sorted(row.id for row in found.collect()) == expected
        with pytest.raises(InputError, match="no rows for dt = 2026-12-02"):
            read_source(spark, str(tmp_path / name), Reading(), DayRange("dt", date(2026, 12, 4), 3))


def test_a_table_name_is_never_run_as_sql(spark):
    with pytest.raises(InputError, match="no table name"):
        read_source(spark, "table:a; drop table b", Reading())


@pytest.mark.parametrize(
    ("values", "positive"),
    [([1, 0], ()), ([1.0, -1.0], ()), ([True, False], ()), (["TRUE", " false"], ()), (["Yes", "no"], ("yes",))],
)
def test_labels_in_any_usual_form(spark, values, positive):
    frame = spark.createDataFrame([(value,) for value in values], ["y"])
    assert [row[LABEL] for row in read_labels(frame, "y", None, Classes(positive), "t").frame.collect()] == [
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("values", "classes", "cause"),
    [
        (["1", "0", "-1"], Classes(), "not binary"),
        (["1", None], Classes(), "null in 1 rows"),
        (["yes", "no", "maybe"], Classes(("yes",)), "not binary"),
        (["yes", "no."], Classes(("yes",), ("no",)), '"no.", which is neither'),
    ],
)
def test_an_unclear_label_is_never_a_silent_negative(spark, values, classes, cause):
    with pytest.raises(InputError, match=cause):
        read_labels(spark.createDataFrame([(value,) for value in values], "y string"), "y", None, classes, "t")


def test_a_short_list_is_not_taken_for_a_decimal_number(spark, tmp_path):
    (tmp_path / "a.csv").write_text("tags;price\n1,7;1,7")
    rows = read_source(spark, str(tmp_path / "a.csv"), Reading().with_lists(["Tags"])).frame.collect()
    assert list(map(tuple, rows)) == [("1,7", "1.7")]


def test_parquet_times_of_day_are_text(spark, tmp_path):
    times = {
        unit: pa.array([time(13, 30, 5)], pa.time32(unit) if unit == "ms" else pa.time64(unit))
        for unit in ("ms", "us", "ns")
    }
    at = pa.array([datetime(2026, 12, 1)], pa.timestamp("ns"))
    for day, columns in enumerate([times | {"id": [7], "at": at}, {"id": [8.0]}], 1):
        (tmp_path / f"dt={day}").mkdir()
        pq.write_table(pa.table(columns), tmp_path / f"dt={day}/a.parquet")
    frame = read_source(spark, str(tmp_path), Reading()).frame
    found = frame.sort("dt").selectExpr("dt", "id", "year(at)", *times).collect()
    assert list(map(tuple, found)) == [(1, 7, 2026, *["13:30:05"] * 3), (2, 8, *[None] * 4)]


def test_a_point_that_may_mark_thousands_is_refused_where_it_is_read(spark, tmp_path):
    frame = read(spark, tmp_path / "a.csv", "x;id\n1.500;a\n900;b")
    assert len(frame.select("id").collect()) == 2
    with pytest.raises(InputError, match="which mark is decimal"), readable_failures():
        frame.collect()
