"""From a function that gives loss and gradient to the best weights. `fit.py` is its entry point."""
