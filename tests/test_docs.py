import re
import shutil
import subprocess

import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from lsplm_spark.workflows.parts.config import Config, keys_of, load_config
from tests.logs import LOG, ROOT
from tests.processes import ENVIRONMENT


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.mark.parametrize("page", ["docs/python.md", "docs/serving.md"])
def test_the_python_examples_run(spark, days, first_night, tmp_path, monkeypatch, capsys, page):
    shutil.copytree(first_night, tmp_path / "lsplm-demo/models")
    program = "\n".join(examples(page, "python"))
    # The running JVM has a working directory of its own.
    program = program.replace("lsplm-demo/clicks", str(days)).replace("saved-model", str(tmp_path / "saved"))
    monkeypatch.chdir(tmp_path)
    exec(program, {})
    assert re.search(r"0\.\d+", capsys.readouterr().out)


@pytest.mark.slow
def test_the_readme_leads_from_a_csv_to_scores(tmp_path):
    pyarrow.csv.write_csv(LOG.table(0, 1000).drop(["history", "tags", "truth"]), tmp_path / "clicks.csv")
    (walk,) = [example for example in examples("README.md", "sh") if "lsplm init" in example]
    subprocess.run(["bash", "-ec", walk], cwd=tmp_path, env=ENVIRONMENT, check=True)
    assert len(pq.read_table(tmp_path / "scores")["score"]) == 10_000


def test_every_configuration_key_is_documented_once():
    sections = re.split(r"^## \[(\w+)\]", (ROOT / "docs/configuration.md").read_text(), flags=re.MULTILINE)[1:]
    documented = {
        name: sorted(re.findall(r"^\| `(\w+)`", text, re.MULTILINE))
        for name, text in zip(sections[::2], sections[1::2], strict=True)
    }
    assert documented == {
        name: sorted(getattr(field.annotation, "model_fields", [])) for name, field in keys_of(Config).items()
    }


@pytest.mark.parametrize("file", sorted((ROOT / "conf").glob("*.toml")), ids=lambda file: file.name)
def test_the_example_configurations_load(file):
    assert load_config(str(file)).features.own
