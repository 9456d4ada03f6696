"""Batches, compiled programs, devices and workers."""
