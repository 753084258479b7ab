import re
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

from lsplm_spark.config.file import Config, load_config
from tests.conftest import WITH_ENGINES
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


@pytest.mark.usefixtures("spark")
def test_the_recipes_run(lsplm, tmp_path):
    log = pd.concat(LOG.table(day, 400).to_pandas().assign(dt=20261201 + day) for day in range(5))
    log["context"] = [{"os": "ab"[device % 2]} for device in log["device"]]
    log["shown_at"] = pd.to_datetime(log["dt"].astype(str)) + pd.to_timedelta(log["page_view_id"] % 24, "h")
    totals = log.groupby("item_id", as_index=False).agg(views=("clicked", "size"), clicks=("clicked", "sum"))
    items = log.drop_duplicates("item_id")[["item_id", "category"]]
    users = log.drop_duplicates("user_id")[["user_id", "context", "shown_at", "history"]]
    for name, table in {"events": log, "totals": totals, "items": items, "users": users}.items():
        table.to_parquet(tmp_path / f"{name}.parquet", index=False)
    for name, columns in (("train", ["clicked", "category"]), ("test", ["category"])):
        log[[*columns, "price"]].to_csv(tmp_path / f"{name}.txt", sep="\t", header=False, index=False)
    for text in (example.replace("data/", f"{tmp_path}/") for example in examples("docs/recipes.md", "toml")):
        Path(text.split()[1]).write_text(text)
    for line in "".join(examples("docs/recipes.md", "sh")).replace("data/", f"{tmp_path}/").splitlines():
        command, _, file = line.partition(" > ")
        arguments = *shlex.split(command)[1:], *["--set=model.max_iter=25"] * command.startswith("lsplm train")
        outcome = lsplm(*arguments, "--engine=local") if arguments[0] in WITH_ENGINES else lsplm(*arguments)
        if "The local engine cannot run this" in outcome.err:
            outcome = lsplm(*arguments)
        assert outcome.code == 0, line + outcome.err
        if file:
            Path(file).write_text(outcome.out)
    assert len(pq.read_table(tmp_path / "best")) == 10 * len(users)


@pytest.mark.slow
def test_the_tutorial_leads_from_ranklens_to_recommendations_twice_in_a_row(real_data, tmp_path):
    (tmp_path / "data").symlink_to(real_data)
    subprocess.run(
        ["bash", "-ec", 2 * "".join(examples("docs/tutorial.md", "sh"))], cwd=tmp_path, env=ENVIRONMENT, check=True
    )
    best, users = (
        pd.read_csv(tmp_path / "best.csv"),
        pq.read_table(real_data / "ranklens/test.parquet")["user_id"].unique(),
    )
    assert np.bincount(best["rank"]).tolist() == [0] + [len(users)] * 5


def test_every_configuration_key_is_documented_once():
    sections = re.split(r"^## \[(\w+)\]", (ROOT / "docs/configuration.md").read_text(), flags=re.MULTILINE)[1:]
    documented = {
        name: sorted(re.findall(r"^\| `(\w+)`", text, re.MULTILINE))
        for name, text in zip(sections[::2], sections[1::2], strict=True)
    }
    assert documented == {
        name: sorted(getattr(field.annotation, "model_fields", [])) for name, field in Config.model_fields.items()
    }


@pytest.mark.parametrize("file", sorted((ROOT / "conf").glob("*.toml")), ids=lambda file: file.name)
def test_the_example_configurations_load(file):
    assert load_config(str(file)).features.own
