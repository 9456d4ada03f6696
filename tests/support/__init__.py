"""Problems with known answers, and independent solvers, that tests and benchmarks share."""
