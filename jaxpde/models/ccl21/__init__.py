"""CCL21 around lymphatic vessels, after Hross et al. (2018)."""
