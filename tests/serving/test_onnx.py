import json
import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pyarrow as pa
import pytest

from lsplm_spark import Scorer
from lsplm_spark.cli import main
from lsplm_spark.location import LocalLocation
from lsplm_spark.model.artifact import Artifact
from tests import every_type
from tests.logs import RICH_SAMPLE, ROOT, SAMPLE
from tests.onnx_inputs import feed
from tests.test_docs import examples

ROWS = every_type.rich_rows(1, 200, novel=True)


def exported(folder, file):
    assert main(["export", str(folder), "--onnx", str(file)]) == 0
    session = onnxruntime.InferenceSession(file)
    columns = json.loads((folder / "model.json").read_text())["columns"]
    return lambda users, rows: session.run(["probability"], feed(columns, users, rows))[0]


def test_onnx_runtime_gives_the_scorers_scores_with_standard_operators(model, tmp_path):
    run, scorer = exported(model, tmp_path / "m.onnx"), Scorer.load(model)
    onnx.checker.check_model(tmp_path / "m.onnx", full_check=True)
    assert {node.domain for node in onnx.load(tmp_path / "m.onnx").graph.node} == {"", "ai.onnx.ml"}
    np.testing.assert_allclose(run(ROWS, ROWS), scorer.score(ROWS), atol=1e-5)
    for user in ROWS[:40:8]:
        np.testing.assert_allclose(run([user], ROWS), scorer.score_session(user, ROWS), atol=1e-5)
    empty = [ROWS[0] | {"liked": [], "tags": [], "counts": {}, "pipes": pipes, "shape": []} for pipes in ("", " | ")]
    for rows in (empty[:1], empty[1:], [dict.fromkeys(ROWS[0])]):
        np.testing.assert_allclose(run(rows, rows), scorer.score(rows), atol=1e-5)


def test_a_model_of_format_1_exports(tmp_path):
    (folder,) = (SAMPLE / "store/versions").iterdir()
    np.testing.assert_allclose(
        exported(folder, tmp_path / "m.onnx")(ROWS, ROWS), Scorer.load(folder).score(ROWS), atol=1e-6
    )


def test_a_model_without_names_is_refused_and_the_earlier_file_stays(tmp_path, capsys):
    model = Artifact.load(LocalLocation(RICH_SAMPLE / "model"))
    replace(model, names=pa.nulls(len(model.ids), pa.string())).save(LocalLocation(tmp_path / "model"))
    assert main(["export", str(RICH_SAMPLE / "model"), "--onnx", str(tmp_path / "m.onnx")]) == 0
    earlier = (tmp_path / "m.onnx").read_bytes()
    assert main(["export", str(tmp_path / "model"), "--onnx", str(tmp_path / "m.onnx")]) == 2
    assert "keep_names" in capsys.readouterr().err
    assert (tmp_path / "m.onnx").read_bytes() == earlier


@pytest.mark.slow
def test_the_java_example_prints_the_scorers_scores(first_night, tmp_path):
    jars = list((ROOT / "build/tools/jars").glob("onnxruntime-*.jar"))
    if not (jars and shutil.which("javac")):
        pytest.skip("This needs a JDK, and the jar that .ci/full fetches")
    assert main(["export", str(first_night), "--onnx", str(tmp_path / "model.onnx")]) == 0
    (tmp_path / "Serve.java").write_text(examples("docs/serving.md", "java")[0])
    printed = subprocess.check_output(["java", "-cp", jars[0], "Serve.java"], cwd=tmp_path, text=True)
    names = {}
    exec(examples("docs/serving.md", "python")[0].replace("lsplm-demo/models", str(first_night)), names)
    expected = names["scorer"].score_session(names["user"], names["candidates"])
    np.testing.assert_allclose(list(map(float, re.findall(r"[\d.E-]+", printed))), expected, atol=1e-6)
