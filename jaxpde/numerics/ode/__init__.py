"""Well-mixed models: ordinary differential equations, on the solvers of diffrax."""
