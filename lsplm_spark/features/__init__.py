"""From columns to features, in Arrow. Spark's executors and the Spark-free scorer run the same encoder."""
