import json
import subprocess
import sys

import psutil
import pytest

from tests.logs import write_config
from tests.processes import SCRIPTS, finish, kill_tree, standalone_cluster, start_job

pytestmark = pytest.mark.slow
OVERRIDES = "--set=model.max_iter=20", "--set=model.patience=30", "--set=training.checkpoint_seconds=0"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with standalone_cluster(tmp_path_factory.mktemp("cluster")) as running:
        yield running


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    return subprocess.check_output(
        [SCRIPTS / "lsplm", "bundle", "--out", tmp_path_factory.mktemp("dist")], text=True
    ).split()


@pytest.fixture(scope="module")
def bare_python(tmp_path_factory):
    """A Python with neither the package nor any library."""
    folder = tmp_path_factory.mktemp("bare")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    return {"PYSPARK_PYTHON": str(folder / "bin/python"), "PYSPARK_DRIVER_PYTHON": sys.executable}


@pytest.fixture(scope="module")
def local_result(days, tmp_path_factory):
    folder = tmp_path_factory.mktemp("local")
    finish(start_job("train_daily.py", write_config(folder, days), *OVERRIDES))
    return result_in(folder)


def result_in(folder):
    return json.loads((folder / "models/days/2026-12-04/result.json").read_text())


def assert_close(result, expected):
    assert result["objective"] == pytest.approx(expected["objective"], rel=0.002)
    assert result["validation"]["logloss"] == pytest.approx(expected["validation"]["logloss"], rel=0.002)


def wait_for_iteration(job, number):
    seen = []
    for line in job.stdout:
        seen.append(line)
        if f"LS-PLM, iteration {number}:" in line:
            return
    pytest.fail("".join(seen))


def test_training_from_the_bundle_survives_a_killed_executor(
    cluster, bundle, bare_python, local_result, days, tmp_path
):
    address, workers = cluster
    options = "--master", address, "--conf", "spark.sql.shuffle.partitions=4", *bundle
    job = start_job(
        "train_daily.py", write_config(tmp_path, days), *OVERRIDES, options=options, cwd=tmp_path, **bare_python
    )
    wait_for_iteration(job, 8)
    (executor,) = workers[0].children()
    kill_tree(executor)
    finish(job)
    assert_close(result_in(tmp_path), local_result)


def test_a_missing_library_on_the_executors_is_named(cluster, bundle, bare_python, days, tmp_path):
    options = "--master", cluster[0], "--conf", "spark.sql.shuffle.partitions=4", *bundle[:2]
    output = finish(
        start_job("train_daily.py", write_config(tmp_path, days), options=options, cwd=tmp_path, **bare_python), code=1
    )
    assert "The executors' Python lacks" in output
    assert "\tat " not in output


def test_a_killed_driver_resumes(local_result, days, tmp_path):
    config = write_config(tmp_path, days)
    job = start_job("train_daily.py", config, *OVERRIDES)
    wait_for_iteration(job, 8)
    kill_tree(psutil.Process(job.pid))
    finish(job, code=-9)
    output = finish(start_job("train_daily.py", config, *OVERRIDES))
    assert "Resuming from the checkpoint" in output
    assert "LS-PLM, iteration 3:" not in output
    assert_close(result_in(tmp_path), local_result)
