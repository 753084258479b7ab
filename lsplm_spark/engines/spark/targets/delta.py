"""Our mark on a Delta Lake table. It goes with the scores' own commit, since setting a property fails every rival."""

import json
from datetime import date

from pyspark.sql import SparkSession

_OURS = '{"lsplm.'


def as_user_metadata(facts: dict[str, str]) -> str:
    return json.dumps(facts)


def facts_in_history(spark: SparkSession, name: str) -> tuple[dict[str, str], date | None]:
    """The latest of each, and the day up to which the table has forgotten its commits, if it has."""
    commits = sorted(spark.sql(f"describe history {name}").select("version", "timestamp", "userMetadata").collect())
    facts: dict[str, str] = {}
    for _, _, noted in commits:
        facts |= json.loads(noted) if noted and noted.startswith(_OURS) else {}
    return facts, commits[0].timestamp.date() if commits[0].version else None
