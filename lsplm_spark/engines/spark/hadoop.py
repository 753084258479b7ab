"""Locations on the file systems that Spark reaches."""

import tempfile
from contextlib import closing, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyspark
from pyspark.sql import SparkSession

from lsplm_spark.location import CLAIM, LocalLocation, Location, alone_at

_TRUE_RENAMES = {"hdfs", "viewfs", "webhdfs", "swebhdfs"}


def locate(spark: SparkSession, address: str) -> Location:
    """Resolve an address as Spark does: one with no scheme is on the cluster's default file system."""
    jvm: Any = spark.sparkContext._jvm
    path = jvm.org.apache.hadoop.fs.Path(address)
    system = path.getFileSystem(spark._jsparkSession.sessionState().newHadoopConf())
    path = system.makeQualified(path)
    if path.toUri().getScheme() == "file":  # Hadoop's local file system adds checksum files, and its rename replaces
        return LocalLocation(Path(path.toUri().getPath()))
    return HadoopLocation(jvm.org.apache.hadoop.fs.Path, system, path)


def hadoop_file(spark: SparkSession, uri: str) -> tuple[Any, Any]:
    """Hadoop's Path for one of the escaped addresses that Spark lists files by, and the session's configuration."""
    jvm: Any = spark.sparkContext._jvm
    return jvm.org.apache.hadoop.fs.Path(jvm.java.net.URI(uri)), spark._jsparkSession.sessionState().newHadoopConf()


def first_bytes(spark: SparkSession, uri: str, count: int) -> bytes:
    jvm: Any = spark.sparkContext._jvm
    path, settings = hadoop_file(spark, uri)
    codec = jvm.org.apache.hadoop.io.compress.CompressionCodecFactory(settings).getCodec(path)
    with closing(path.getFileSystem(settings).open(path)) as stream:
        return bytes((codec.createInputStream(stream) if codec else stream).readNBytes(count))


def parquet_schema(spark: SparkSession, uri: str) -> Any:
    jvm: Any = spark.sparkContext._jvm
    path, settings = hadoop_file(spark, uri)
    return jvm.org.apache.parquet.hadoop.ParquetFileReader.readFooter(settings, path).getFileMetaData().getSchema()


def nanosecond_columns(spark: SparkSession, uri: str) -> list[str]:
    schema = parquet_schema(spark, uri)
    if "TIMESTAMP(NANOS" not in schema.toString():  # one call, where each field takes several
        return []
    return [field.getName() for field in schema.getFields() if "TIMESTAMP(NANOS" in field.toString()]


@dataclass(frozen=True)
class HadoopLocation:
    """Contents pass through a local file, since Py4J is slow with bytes."""

    new_path: Any  # Hadoop's Path class
    system: Any
    path: Any

    def __truediv__(self, name: str) -> "HadoopLocation":
        return HadoopLocation(self.new_path, self.system, self.new_path(self.path, name))

    def __str__(self) -> str:
        return self.path.toString()

    @property
    def name(self) -> str:
        return self.path.getName()

    @property
    def parent(self) -> "HadoopLocation":
        return HadoopLocation(self.new_path, self.system, self.path.getParent())

    @property
    def real(self) -> "HadoopLocation":
        return self

    @property
    def size(self) -> int:
        return self.system.getFileStatus(self.path).getLen()

    @property
    def renames_at_once(self) -> bool:
        return self.path.toUri().getScheme() in _TRUE_RENAMES

    def exists(self) -> bool:
        return self.system.exists(self.path)

    def is_folder(self) -> bool:
        return self.system.isDirectory(self.path)

    def names(self) -> list[str]:
        try:
            listed = self.system.listStatus(self.path) if self.is_folder() else []
        except Exception:
            if self.exists():
                raise
            listed = []  # another run has just pruned it
        return sorted(status.getPath().getName() for status in listed)

    def read(self) -> bytes:
        if not self.exists():
            raise FileNotFoundError(str(self))
        with tempfile.TemporaryDirectory() as folder:
            copy = Path(folder, "content")
            self.system.copyToLocalFile(False, self.path, self.new_path(f"file:{copy}"), True)
            return copy.read_bytes()

    def write(self, content: bytes | memoryview) -> None:
        with tempfile.TemporaryDirectory() as folder:
            copy = Path(folder, "content")
            copy.write_bytes(content)
            self.system.copyFromLocalFile(False, True, self.new_path(f"file:{copy}"), self.path)

    def move(self, target: "HadoopLocation") -> bool:
        with nullcontext() if self.renames_at_once or self.is_folder() else alone_at(target, target.parent._claims):
            return self._rename(target)

    def _claims(self) -> dict[str, float]:
        listed = self.system.globStatus((self / f"{CLAIM}*").path)
        return {status.getPath().getName(): status.getModificationTime() / 1000 for status in listed}

    def _rename(self, target: "HadoopLocation") -> bool:
        self.system.mkdirs(target.path.getParent())
        if target.exists():
            return False
        if self.system.rename(self.path, target.path):
            return True
        if target.exists() and not target.is_folder():  # HDFS refuses to replace a rival's file
            return False
        raise OSError(f"{self} could not be renamed to {target}. Check the permissions.")

    def replace(self, target: "HadoopLocation") -> None:
        jvm: Any = pyspark.SparkContext._jvm
        files = jvm.org.apache.hadoop.fs
        settings = self.system.getConf()
        if not self.renames_at_once:  # an object appears whole
            files.FileUtil.copy(self.system, self.path, self.system, target.path, True, settings)
        elif not self.move(target):
            gateway: Any = pyspark.SparkContext._gateway
            overwrite = gateway.new_array(files.Options.Rename, 1)
            overwrite[0] = files.Options.Rename.OVERWRITE
            files.FileContext.getFileContext(self.path.toUri(), settings).rename(self.path, target.path, overwrite)

    def delete(self) -> None:
        self.system.delete(self.path, True)
