"""The model and its optimiser, on NumPy and Numba."""
