"""`spark-submit jobs/recommend.py --model MODEL ...`, with the arguments of `lsplm recommend`."""

import sys

from lsplm_spark.cli import main

if __name__ == "__main__":
    sys.exit(main(["recommend", *sys.argv[1:]]))
