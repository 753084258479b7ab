"""What a value means, whichever type or spelling it arrives in."""
