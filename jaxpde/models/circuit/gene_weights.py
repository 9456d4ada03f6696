"""Weights for genes that were measured on different scales.

In a plain sum of squares, a gene with small numbers would be bent at will to suit the others.
"""

from collections.abc import Sequence

import numpy as np

from jaxpde.models.circuit.description import Table

# Genes count as on one scale unless both their peaks and their noise differ by more than these factors.
_PEAKS_APART, _NOISE_APART = 4.0, 3.0
_LEAST_NOISE = 1e-3  # of the peak


def gene_weights(facts: Sequence[Table], peaks: np.ndarray) -> np.ndarray | None:
    """The noisiest gene's noise over each gene's own, or `None` if the genes share a scale."""
    if peaks.max() <= _PEAKS_APART * peaks.min():
        return None
    noise = np.maximum(_roughness(facts), _LEAST_NOISE * peaks)
    if noise.max() <= _NOISE_APART * noise.min():
        return None
    return noise.max() / noise


def _roughness(facts: Sequence[Table]) -> np.ndarray:
    """Each gene's noise, from third differences along the nuclei, which cancel most of a smooth pattern."""
    profiles = [table.values[table.time == time] for table in facts for time in np.unique(table.time)]
    differences = np.abs(np.vstack([np.diff(profile, 3, axis=0) for profile in profiles]))
    # Where a gene is off and its level was clipped to zero, there is no noise to see.
    medians = [np.median(own[own > 0]) if np.any(own > 0) else 0.0 for own in differences.T]
    # A third difference has 20 times the variance, and the median of a normal's size is 0.6745 σ.
    return np.array(medians) / (0.6745 * np.sqrt(20))
