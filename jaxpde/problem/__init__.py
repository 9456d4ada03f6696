"""Parameters, data, noise models, experiments and the objective."""
