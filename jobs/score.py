"""`spark-submit jobs/score.py --model MODEL --input SOURCE --output TARGET`, with the arguments of `lsplm score`."""

import sys

from lsplm_spark.cli import main

if __name__ == "__main__":
    sys.exit(main(["score", *sys.argv[1:]]))
