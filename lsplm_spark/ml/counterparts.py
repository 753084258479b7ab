"""What takes the place of those parts of Spark's `LogisticRegression` that we lack."""

_PENALTIES = "Leave it out, and the penalties are learnt. To fix them, set l1, l21 and l2, which have another scale."
_WEIGHTS = "Each region has weights of its own, which weightsTable() gives."
_NOT_NEEDED = "Leave it out."
_COUNTERPARTS = {
    **dict.fromkeys(["regParam", "elasticNetParam"], _PENALTIES),
    **dict.fromkeys(["coefficients", "coefficientMatrix", "intercept", "interceptVector"], _WEIGHTS),
    **dict.fromkeys(["fitIntercept", "standardization", "family", "aggregationDepth", "maxBlockSizeInMB"], _NOT_NEEDED),
    "thresholds": "The label is binary, so set threshold.",
}


def advice_on(name: str) -> str | None:
    """`name` may be that of a Param, of its getter or setter, or of a model's attribute."""
    for theirs, advice in _COUNTERPARTS.items():
        if name.lower() in (theirs.lower(), f"get{theirs}".lower(), f"set{theirs}".lower()):
            return f"LS-PLM has no {theirs}. {advice}"
    return None
