"""Finding the crosses and overlaps that would lower the loss. `combinations.search` is the way in."""
