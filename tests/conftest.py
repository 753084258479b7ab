import json
import os
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import pytest

from tests.logs import write_config, write_days


def pytest_collection_modifyitems(items):
    for item in items:
        if "spark" in item.fixturenames:
            item.add_marker(pytest.mark.spark)


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("LSPLM_DATA"):
        pytest.skip("LSPLM_DATA does not name the folder with RankLens and Adult")
    return Path(os.environ["LSPLM_DATA"]).absolute()


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    """A real local Spark with its embedded Hive metastore. Commands that run in this process share it."""
    from lsplm_spark.spark.launch import start_spark

    home = tmp_path_factory.mktemp("spark")
    settings = {
        "spark.master": "local[2]",
        "spark.driver.memory": "3g",
        "spark.ui.retainedStages": "100000",  # past this limit Spark forgets skipped stages, even the latest job's
        "spark.ui.retainedJobs": "100000",
        "spark.local.dir": str(home / "scratch"),
        "spark.sql.warehouse.dir": str(home / "warehouse"),
        "spark.hadoop.javax.jdo.option.ConnectionURL": f"jdbc:derby:{home}/metastore;create=true",
        "spark.driver.extraJavaOptions": f"-Dderby.system.home={home} -XX:TieredStopAtLevel=1",
        "spark.hadoop.fs.viewfs.mounttable.test.link./mounted": home.as_uri(),
    }
    session = start_spark(hive=True, settings=settings)
    yield session
    session.stop()


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code in (0, 3), self.err
        return json.loads(self.out)

    def refuses(self, *causes):
        assert self.code == 2, self.err
        assert "\tat " not in self.err
        assert "Traceback" not in self.err
        assert "__lsplm" not in self.err
        for cause in causes:
            assert cause in self.err


@pytest.fixture
def lsplm(spark, capfd):
    """Run a command as the `lsplm` program does."""
    from lsplm_spark.cli import main

    def run(*arguments):
        capfd.readouterr()
        code = main([str(argument) for argument in arguments])
        return Outcome(code, *capfd.readouterr())

    return run


@pytest.fixture(scope="session")
def days(tmp_path_factory):
    """Four days of a small synthetic log, from 2026-12-01."""
    return write_days(tmp_path_factory.mktemp("clicks"), 4)


@pytest.fixture(scope="session")
def first_night(spark, days, tmp_path_factory):
    """A store with one model, trained up to 2026-12-02. Copy it before changing it."""
    from lsplm_spark.workflows.parts.config import load_config
    from lsplm_spark.workflows.train import train

    folder = tmp_path_factory.mktemp("first-night")
    train(
        spark,
        load_config(write_config(folder, days), ["training.baseline=true", "model.max_iter=15"]),
        date(2026, 12, 2),
    )
    return folder / "models"
