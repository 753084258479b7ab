"""Makes the tutorial's tables from GroupLens's ml-1m.zip.

python docs/movielens.py ml-1m.zip data/movielens
"""

import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd

USER = ["user_id", "age", "gender", "occupation", "zip_code"]
FILM = ["item_id", "release_year", "genres"]
NEGATIVES = 4  # films drawn at random for each like


def read(archive: zipfile.ZipFile, name: str, columns: list[str]) -> pd.DataFrame:
    lines = archive.read(f"ml-1m/{name}.dat").decode("latin-1").strip().split("\n")
    return pd.DataFrame([line.split("::") for line in lines], columns=columns)


def films_by_user(ratings: pd.DataFrame, users: pd.DataFrame) -> list[list[str]]:
    films = ratings.groupby("user_id")["item_id"].agg(list)
    return [films.get(user, []) for user in users["user_id"]]


def with_random_films(likes: pd.DataFrame, films: pd.DataFrame) -> pd.DataFrame:
    """Beside each like, some films that the user has not liked, as rows without a click."""
    drawn = likes.loc[likes.index.repeat(NEGATIVES), USER]
    drawn["item_id"] = np.random.default_rng(0).choice(films["item_id"], len(drawn))
    others = drawn.merge(films).assign(clicked=0)
    is_liked = others.set_index(["user_id", "item_id"]).index.isin(likes.set_index(["user_id", "item_id"]).index)
    return pd.concat([likes, others[~is_liked]]).sort_values("user_id", kind="stable")


def tables(archive: zipfile.ZipFile) -> dict[str, pd.DataFrame]:
    users = read(archive, "users", ["user_id", "gender", "age", "occupation", "zip_code"])[USER]
    films = read(archive, "movies", ["item_id", "title", "genres"])
    films["release_year"] = films["title"].str.extract(r"\((\d{4})\)\s*$")
    films["genres"] = films["genres"].str.split("|")
    ratings = read(archive, "ratings", ["user_id", "item_id", "stars", "time"])
    ratings["clicked"] = (ratings["stars"].astype(int) >= 4).astype(int)
    log = ratings.merge(users).merge(films)[[*USER, *FILM, "clicked"]]
    draws = np.random.default_rng(0).random(len(log))
    train, valid, test = log[draws < 0.7], log[(draws >= 0.7) & (draws < 0.85)], log[draws >= 0.85]
    users["rated"] = films_by_user(log[draws < 0.85], users)
    users["liked_later"] = films_by_user(test[test["clicked"] == 1], users)
    likes = with_random_films(train[train["clicked"] == 1], films[FILM])
    return {"train": train, "valid": valid, "test": test, "users": users, "films": films, "likes": likes}


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    (folder := Path(sys.argv[2])).mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(sys.argv[1]) as file:
        for title, table in tables(file).items():
            table.to_parquet(folder / f"{title}.parquet", index=False)
