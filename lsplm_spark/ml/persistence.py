"""Saving a stage as Spark does, in a classic session or over Spark Connect."""

from typing import Any

from pyspark.ml.util import DefaultParamsReader, DefaultParamsWriter, MLReader, MLWriter

from lsplm_spark.engines.spark.session import is_connect
from lsplm_spark.engines.spark.storage import locate


class ParamsWriter(DefaultParamsWriter):
    def save(self, path: str) -> None:
        super().save(path_for(self, path))

    def _handleOverwrite(self, path: str) -> None:
        """Spark's own needs the JVM."""
        if not is_connect(self.sparkSession):
            return super()._handleOverwrite(path)
        from pyspark.ml.connect.readwrite import RemoteMLWriter  # from Spark 4

        RemoteMLWriter.handleOverwrite(path, True)


class ParamsReader(DefaultParamsReader):
    def load(self, path: str) -> Any:
        return super().load(path_for(self, path))


def handle_of(user: MLReader | MLWriter) -> Any:
    """For Spark's metadata. Spark 3.5 takes only a context, and Connect has none."""
    return user.sparkSession if is_connect(user.sparkSession) else user.sc


def path_for(user: MLReader | MLWriter, path: str) -> str:
    """A Connect server has a working directory of its own, and a relative path starts at the client's."""
    return str(locate(user.sparkSession, path)) if is_connect(user.sparkSession) else path
