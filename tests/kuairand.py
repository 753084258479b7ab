"""KuaiRand's three tables as one log, cut by day."""

import pandas as pd

USER = ["user_id", "user_active_degree", "is_video_author", "follow_user_num_range", "fans_user_num_range"]
VIDEO = ["video_id", "author_id", "video_type", "upload_type", "video_duration", "tags"]
FEATURES = {"common": [*USER, "register_days_range", "watched"], "own": [*VIDEO, "tab"]}


def joined(source):
    rows, users, videos = (pd.read_parquet(source / f"{name}.parquet") for name in ("impressions", "users", "videos"))
    rows = rows.merge(users, how="left").merge(videos, how="left")
    return rows.astype(dict.fromkeys(["tab", "clicked", "long_view", "is_like"], "int64"))


def write_splits(source, folder):
    """The paths of the first ten days to train on, the next two to validate on, and the last two to test on."""
    rows = joined(source).drop(columns=["long_view", "is_like"])  # known only after the impression
    folder.mkdir(parents=True, exist_ok=True)
    paths = [str(folder / f"{name}.parquet") for name in ("train", "valid", "test")]
    split = (rows["dt"] > "2022-05-04").astype(int) + (rows["dt"] > "2022-05-06")
    for place, path in enumerate(paths):
        rows[split == place].to_parquet(path, row_group_size=50_000, index=False)
    return paths
