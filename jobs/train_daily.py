"""`spark-submit jobs/train_daily.py CONF [--date YYYY-MM-DD]`, with the arguments of `lsplm train`."""

import sys

from lsplm_spark.cli import main
from lsplm_spark.cli.arguments import REFUSED

if __name__ == "__main__":
    code = main(["train", *sys.argv[1:]])
    sys.exit(0 if code == REFUSED else code)  # YARN would retry a refusal; a scheduler reads result.json
