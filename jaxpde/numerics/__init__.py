"""Grids, linear solves and time stepping."""
