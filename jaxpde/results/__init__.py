"""The record of a fit, its checks, and the run folder."""
