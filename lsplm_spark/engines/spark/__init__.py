"""The engine for production: Spark SQL scans and shuffles, and Python runs in `mapInArrow` and `mapPartitions`."""
