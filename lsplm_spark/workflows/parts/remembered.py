"""What a model remembers of its configuration. It goes to the store and to MLflow, so it holds no secret."""

import hashlib
import re
from typing import Any

from lsplm_spark.config.file import Config
from lsplm_spark.engines.addresses import query_of

# The options of Spark's readers that say how a file is written. Any other may be a credential.
_READING = {
    *("sep", "delimiter", "header", "quote", "escape", "comment", "linesep", "multiline", "encoding", "charset"),
    *("nullvalue", "nanvalue", "emptyvalue", "positiveinf", "negativeinf", "locale", "timezone", "compression"),
    *("dateformat", "timestampformat", "timestampntzformat", "ignoreleadingwhitespace", "ignoretrailingwhitespace"),
    *("chartoescapequoteescaping", "unescapedquotehandling", "maxcolumns", "maxcharspercolumn", "samplingratio"),
    *("primitivesasstring", "prefersdecimal", "dropfieldifallnull", "allowcomments", "allowunquotedfieldnames"),
    *("allowsinglequotes", "allownumericleadingzeros", "allownonnumericnumbers", "allowunquotedcontrolchars"),
    *("allowbackslashescapinganycharacter", "mergeschema", "datetimerebasemode", "int96rebasemode"),
    *("zerobased", "decimal", "numfeatures", "vectortype", "pathglobfilter", "recursivefilelookup"),
}
_DIGEST = re.compile(r"#[\da-f]{16}")
_S3_KEYS = re.compile(r"(?i)^(s3\w?://)[^/:]*:.*@")  # the secret one may hold slashes
_USER = re.compile(r"(?i)^((?!abfs|wasb)[\w+]+://)[^/]*@")  # on Azure, that part names the container
_SIGNATURE = re.compile(r"(://[^?]*)\?[\w-]+=.*")


def remembered(config: Config) -> dict[str, Any]:
    document = config.model_dump(mode="json", exclude={"spark", "mlflow"})
    data, output = document["data"], document["output"]
    data["options"] = {key: value for key, value in data["options"].items() if key.lower() in _READING}
    data["train"] = without_secrets(data["train"])
    data["validation"] = data["validation"] and without_secrets(data["validation"])
    output["models"] = without_secrets(output["models"])
    return document


def without_secrets(address: str) -> str:
    """Enough to know the address again. Of a query, which can hold a key anywhere, that is a digest."""
    if (query := query_of(address)) is None:
        for secret in (_S3_KEYS, _USER, _SIGNATURE):
            address = secret.sub(r"\1", address)
        return address
    return address if _DIGEST.fullmatch(query) else f"sql:#{hashlib.sha256(query.encode()).hexdigest()[:16]}"


def is_same_source(first: str | None, second: str | None) -> bool:
    """Either may be as a model remembers it."""
    return without_secrets(first or "") == without_secrets(second or "")
