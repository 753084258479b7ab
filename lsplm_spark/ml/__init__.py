"""The pyspark.ml stages. Saved pipelines record these modules' paths and Param names: they never change."""
