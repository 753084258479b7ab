"""What differs over Spark Connect. It scores, evaluates and recommends, and does not train."""
