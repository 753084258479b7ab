"""Writing a frame to a target in the steps that the commands take."""

from lsplm_spark.spark.targets.writing import check_target, staged


def write_target(scores, address, day, version):
    check_target(scores.sparkSession, address, day)
    with staged(scores, address, day) as part:
        part.write(version)
