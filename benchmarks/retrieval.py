"""Recall at 20 on the tables that docs/movielens.py makes, among the films that a user has not rated."""

import json
import shutil
from itertools import product

import numpy as np
import pandas as pd
from pyspark.ml.recommendation import ALS
from quality import lsplm
from real_data import CONF, DATA
from standard_log import FOLDER, show

from lsplm_spark.engines.spark.launch import start_spark

TOP, CANDIDATES = 20, 100
TABLES, OUT = DATA / "movielens", FOLDER / "retrieval"


def by_user(name: str, likes_only: bool) -> pd.Series:
    rows = pd.read_parquet(TABLES / f"{name}.parquet")
    return (rows[rows["clicked"] == 1] if likes_only else rows).groupby("user_id")["item_id"].agg(set)


def recall(lists: pd.Series, liked: pd.Series) -> float:
    return float(np.mean([len(own & set(lists.get(user, [])[:TOP])) / len(own) for user, own in liked.items()]))


def without(lists: pd.Series, rated: pd.Series) -> pd.Series:
    left = {user: [film for film in own if film not in rated.get(user, ())] for user, own in lists.items()}
    return pd.Series(left).str[:CANDIDATES]


def by_als(likes: pd.DataFrame) -> pd.Series:
    """Each user's films, best first, in the set-up that recalls most of the validation rows' likes."""
    spark = start_spark()
    spark.sparkContext.setCheckpointDir(str(OUT / "checkpoints"))
    (user, users), (item, films) = (pd.factorize(likes[name]) for name in ("user_id", "item_id"))
    ratings = spark.createDataFrame(pd.DataFrame({"user": user, "item": item, "rating": 1.0}))
    rated, liked, found = by_user("train", False), by_user("valid", True), []
    for rank, alpha in product((16, 32), (1, 4)):
        als = ALS(rank=rank, alpha=alpha, implicitPrefs=True, checkpointInterval=3, numUserBlocks=2, numItemBlocks=2)
        best = als.fit(ratings).recommendForAllUsers(1000).select("user", "recommendations.item").toPandas()
        found.append(pd.Series([films[own].tolist() for own in best["item"]], users[best["user"]]))
    return max(found, key=lambda lists: recall(without(lists, rated), liked))


def ours(conf: str, rows: str, *overrides: str) -> None:
    shutil.rmtree(store := OUT / conf, ignore_errors=True)
    lsplm(
        "train", CONF / f"{conf}.toml", f"--set=data.train={TABLES}/{rows}", f"--set=output.models={store}", *overrides
    )
    tables = "--users", OUT / "users.parquet", "--items", TABLES / "films.parquet", "--output", OUT / "best"
    options = "--key=item_id", f"--top={TOP}", "--exclude=rated", "--truth=liked_later", "--keep=user_id"
    for name, more in (("alone", []), ("on ALS's candidates", ["--candidates=retrieved"])):
        found = json.loads(lsplm("recommend", "--model", store, *tables, *options, *more, "--force", "--json")[0])
        show(f"{conf}, {name}", {"recall": found["recall"], "one list for all": found["popular"]["recall"]})


if __name__ == "__main__":
    OUT.mkdir(parents=True, exist_ok=True)
    people, train = (pd.read_parquet(TABLES / f"{name}.parquet") for name in ("users", "train"))
    seen, later = people.set_index("user_id")["rated"].map(set), by_user("test", True)
    train = train[train["clicked"] == 1]
    popular = train["item_id"].value_counts().index.tolist()
    show("popularity", {"recall": recall(without(pd.Series([popular] * len(seen), seen.index), seen), later)})
    retrieved = without(by_als(train), seen)
    show("ALS", {"recall": recall(retrieved, later)})
    people.assign(retrieved=people["user_id"].map(retrieved)).to_parquet(OUT / "users.parquet")
    ours("movielens", "train.parquet", f"--set=data.validation={TABLES}/valid.parquet")
    ours("movielens-likes", "likes.parquet")
