"""What runs on Spark, in the order of the data: `tables`, `prepare`, `optimise`, `evaluate`."""
