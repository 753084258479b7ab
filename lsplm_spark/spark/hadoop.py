"""Locations on the file systems that Spark reaches."""

import tempfile
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pyspark.sql import SparkSession

from lsplm_spark.model.location import LocalLocation, Location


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
    """Of a file's content, unpacked as Spark would."""
    jvm: Any = spark.sparkContext._jvm
    path, settings = hadoop_file(spark, uri)
    codec = jvm.org.apache.hadoop.io.compress.CompressionCodecFactory(settings).getCodec(path)
    with closing(path.getFileSystem(settings).open(path)) as stream:
        return bytes((codec.createInputStream(stream) if codec else stream).readNBytes(count))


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

    def exists(self) -> bool:
        return self.system.exists(self.path)

    def is_folder(self) -> bool:
        return self.system.isDirectory(self.path)

    def names(self) -> list[str]:
        if not self.is_folder():
            return []
        return sorted(status.getPath().getName() for status in self.system.listStatus(self.path))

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
        self.system.mkdirs(target.path.getParent())
        if target.exists():
            return False
        if self.system.rename(self.path, target.path):
            return True
        if target.exists() and not target.is_folder():  # HDFS refuses to replace a rival's file
            return False
        raise OSError(f"{self} could not be renamed to {target}. Check the permissions.")

    def replace(self, target: "HadoopLocation") -> None:
        while not self.move(target):
            target.delete()

    def delete(self) -> None:
        self.system.delete(self.path, True)
