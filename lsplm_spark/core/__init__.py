"""The model and its optimiser, on NumPy and Numba. `fit.fit` turns a loss over blocks of rows into weights."""
