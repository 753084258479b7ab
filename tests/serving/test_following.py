import pickle
import shutil
import time

import numpy as np
import pytest
from pyarrow.fs import LocalFileSystem, SubTreeFileSystem

from lsplm_spark import Scorer
from lsplm_spark.model.artifact import Artifact
from lsplm_spark.model.location import LocalLocation
from lsplm_spark.model.store import Store
from tests.logs import SAMPLE
from tests.serving.conftest import variant
from tests.serving.test_catalogue import ITEMS, KEYS, ROWS, USERS


def publish(root, folder):
    store = Store(LocalLocation(root))
    version = store.add(Artifact.load(LocalLocation(folder)), {})
    store.promote(version)
    return version


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@pytest.mark.parametrize("way", ["path", "uri", "filesystem"])
def test_a_scorer_and_its_catalogue_follow_promotions_and_rollbacks_but_not_damage(tmp_path, caplog, way):
    root, models = tmp_path / "store", [variant(tmp_path / str(scale), scale) for scale in (0.2, 0.5)]
    first, rows = publish(root, models[0]), [USERS[0] | item for item in ITEMS[:9]]
    expected = [Scorer.load(model).score(rows) for model in models]
    files = SubTreeFileSystem(str(tmp_path), LocalFileSystem()) if way == "filesystem" else None
    scorer = Scorer.load(
        {"path": root, "uri": root.as_uri(), "filesystem": "store"}[way], follow_seconds=0.01, filesystem=files
    )
    catalogue = scorer.catalogue(ITEMS[:5], "key")
    catalogue.add(ITEMS[3:9])

    def serves(version, scores):
        def is_swapped():
            for found in (scorer.score(rows), catalogue.score(USERS[0], KEYS[:9])):
                assert any(np.allclose(found, each) for each in expected)
            return scorer.version == version

        wait_until(is_swapped)
        np.testing.assert_allclose([scorer.score(rows), catalogue.score(USERS[0], KEYS[:9])], [scores] * 2)

    second = publish(root, models[1])
    serves(second, expected[1])
    Store(LocalLocation(root)).rollback()
    serves(first, expected[0])
    (root / "versions" / second / "weights.parquet").write_bytes(b"cut short")
    (root / "live/00000009.json").write_text(f'{{"version": "{second}", "earlier": []}}')
    wait_until(lambda: "truncated or altered" in caplog.text)
    serves(first, expected[0])


def test_requests_that_lack_a_new_versions_column_get_the_earlier_version(tmp_path):
    root = shutil.copytree(SAMPLE / "store", tmp_path / "store")
    scorer, old_rows = (
        Scorer.load(root, follow_seconds=0.01),
        [{key: row[key] for key in row if key != "at"} for row in ROWS],
    )
    before, version = scorer.score(old_rows), publish(root, variant(tmp_path / "new"))
    wait_until(lambda: scorer.version == version)
    np.testing.assert_array_equal(scorer.score(old_rows), before)
    np.testing.assert_array_equal(scorer.score(ROWS), Scorer.load(tmp_path / "new").score(ROWS))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(scorer)).score(ROWS), scorer.score(ROWS))
