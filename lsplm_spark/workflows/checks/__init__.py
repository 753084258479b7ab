"""The promotion check's rules. Each is a pure function from tonight's figures and the usual ones to reasons to refuse.

A difference counts only if it is large, since on many rows everything is significant, and also beyond chance.
"""

CHANCE = 3.0  # standard errors
