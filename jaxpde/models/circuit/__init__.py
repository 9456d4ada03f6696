"""Gene circuits (Fomekong-Nanfack et al. 2007)."""
