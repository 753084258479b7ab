"""Our mark on a Delta Lake table. It goes with the scores' own commit, since setting a property fails every rival."""

import json

from pyspark.sql import SparkSession

_OURS = '{"lsplm.'


def as_user_metadata(facts: dict[str, str]) -> str:
    return json.dumps(facts)


def facts_in_history(spark: SparkSession, name: str) -> tuple[dict[str, str], bool]:
    """The latest of each, and whether the table has forgotten its earliest commits."""
    commits = sorted(spark.sql(f"describe history {name}").select("version", "userMetadata").collect())
    facts: dict[str, str] = {}
    for _, noted in commits:
        facts |= json.loads(noted) if noted and noted.startswith(_OURS) else {}
    return facts, commits[0].version > 0
