"""Saving a stage as Spark does, in a classic session or over Spark Connect."""

from typing import Any

from pyspark.ml.util import DefaultParamsWriter, MLReader, MLWriter

from lsplm_spark.engines.spark.session import is_connect


class ParamsWriter(DefaultParamsWriter):
    def _handleOverwrite(self, path: str) -> None:
        """Spark's own needs the JVM."""
        if not is_connect(self.sparkSession):
            return super()._handleOverwrite(path)
        from pyspark.ml.connect.readwrite import RemoteMLWriter  # from Spark 4

        RemoteMLWriter.handleOverwrite(path, True)


def handle_of(user: MLReader | MLWriter) -> Any:
    """For Spark's metadata. Spark 3.5 takes only a context, and Connect has none."""
    return user.sparkSession if is_connect(user.sparkSession) else user.sc
