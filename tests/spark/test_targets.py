from datetime import date
from pathlib import Path
from urllib.parse import urlparse

import pytest
from chispa import assert_df_equality

from lsplm_spark import InputError
from lsplm_spark.model.artifact import Artifact
from lsplm_spark.model.location import LocalLocation
from lsplm_spark.model.store import Store, find_model
from lsplm_spark.spark.hadoop import HadoopLocation, locate
from lsplm_spark.spark.tables.days import DayRange
from lsplm_spark.spark.tables.settings import Reading
from lsplm_spark.spark.tables.sources import read_source
from lsplm_spark.spark.tables.targets import write_target
from tests.logs import SAMPLE, contents

FAILING = "if(id = 2, raise_error('failed'), 0.9D)"


def scores(spark, day, score="0.5D"):
    return spark.range(3).selectExpr("id", f"date'2026-12-0{day}' as dt", f"{score} as score")


@pytest.mark.parametrize("target", ["path", "viewfs", "table:created", "table:hive_text", "table:by_number"])
def test_rescoring_a_day_changes_no_other_and_a_failure_changes_nothing(spark, tmp_path, target):
    warehouse = Path(urlparse(spark.conf.get("spark.sql.warehouse.dir")).path)
    address, folder = {
        "path": (str(tmp_path / "out"), tmp_path / "out"),
        "viewfs": ("viewfs://test/mounted/out", warehouse.parent / "out"),
    }.get(target, (target, warehouse / target[6:]))
    if target == "table:hive_text":
        spark.sql("create table hive_text (score double, id long) partitioned by (dt string) stored as textfile")
    if target == "table:by_number":
        spark.sql("create table by_number (score double, id long, dt int) using parquet partitioned by (dt)")

    def write(day, score="0.5D"):
        write_target(scores(spark, day, score), address, DayRange("dt", date(2026, 12, day)))

    write(1)
    first = contents(folder)
    write(2)
    write(2, "0.25D")
    with pytest.raises(Exception, match="failed"):
        write(2, FAILING)
    assert first
    assert first.items() <= contents(folder).items()
    second = read_source(spark, address, Reading(), DayRange("dt", date(2026, 12, 2))).frame.select("id", "score")
    assert_df_equality(second, scores(spark, 2, "0.25D").drop("dt"), ignore_nullable=True, ignore_row_order=True)
    with pytest.raises(InputError, match="partitioned"):
        write_target(scores(spark, 1), address, None)


@pytest.mark.parametrize("target", ["path", "table:whole"])
def test_a_failed_rewrite_of_a_whole_target_leaves_the_earlier_scores(spark, tmp_path, target):
    address = str(tmp_path / "out") if target == "path" else target
    for score in ("0.1D", "0.5D"):
        write_target(scores(spark, 1, score), address, None)
    with pytest.raises(Exception, match="failed"):
        write_target(scores(spark, 1, FAILING), address, None)
    assert [row.score for row in read_source(spark, address, Reading()).frame.collect()] == [0.5] * 3


def test_a_folder_that_holds_other_things_is_not_replaced(spark, tmp_path):
    (tmp_path / "thesis.txt").write_text("years of work")
    for target in (tmp_path, tmp_path / "thesis.txt"):
        with pytest.raises(InputError, match="other than scores"):
            write_target(scores(spark, 1), str(target), None)
    assert contents(tmp_path) == {"thesis.txt": b"years of work"}


def test_the_store_works_through_a_hadoop_file_system(spark):
    store = Store(locate(spark, "viewfs://test/mounted/store"))
    model = Artifact.load(find_model(LocalLocation(SAMPLE / "store")))
    versions = [store.add(model, {}) for _ in range(2)]
    for version in versions:
        store.promote(version)
    store.rollback()
    assert isinstance(store.root, HadoopLocation)
    assert (store.versions(), store.live()) == (versions, versions[0])
    assert (Artifact.load(find_model(store.root)).weights == model.weights).all()
