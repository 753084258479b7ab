"""Writing a frame to a target in the steps that the commands take."""

from lsplm_spark.engines.spark.engine import table_of
from lsplm_spark.pipeline.write.staging import check_target, staged


def write_target(scores, address, day, version):
    table = table_of(scores)
    check_target(table.engine, address, day)
    with staged(table, address, day) as part:
        part.write(version)
