"""The checks that decide whether a model goes live, and whether scores are written. docs/operations.md describes them.

Each is a pure function of figures. A difference counts only if it is large, since on many rows everything is
significant, and only if it is also beyond chance.
"""

CHANCE = 3.0  # standard errors
