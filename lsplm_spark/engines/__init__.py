"""What runs the pipeline: Spark, or this process. `interface.py` says what each must do."""
