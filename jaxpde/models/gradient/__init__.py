"""The steady gradient of a morphogen."""
