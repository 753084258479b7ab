"""PySpark's daemon for a local session. It imports once what each of its forked workers would import for itself."""

import gc
import signal
import sys
from importlib import import_module

if __name__ == "__main__":
    # Spark puts its zipped copy of PySpark first, which has no bytecode. The driver's own is installed.
    sys.path.sort(key=lambda entry: entry.endswith((".zip", ".jar")))
    gc.disable()  # imports make little garbage, and looking for it takes a tenth of their time
    for name in ("pandas", "lsplm_spark.spark.evaluate.assess", "pyspark.worker"):
        import_module(name)
    import_module("lsplm_spark.features.hashing").chain("")  # Numba sets itself up at the first call
    gc.freeze()
    gc.enable()
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # a worker whose task was cancelled ends without a traceback
    import_module("pyspark.daemon").manager()
