"""Starts, the local method and the search that runs them."""
