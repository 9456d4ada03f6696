"""What the data say about a fit, beyond its best value."""
