"""Fluorescence recovery after photobleaching, fitted to whole frames."""
