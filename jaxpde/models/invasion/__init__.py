"""Cells that move and divide: scratch assays and expanding colonies."""
