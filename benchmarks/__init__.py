"""Long studies and timings. Run each from the top folder, as `python -m benchmarks.NAME`."""
