"""R-hat and the bulk effective sample size, on ranks and split chains (Vehtari et al. 2021).

They are in NumPy because blackjax's take longer to import and compile than a small problem takes to sample.
"""

import numpy as np


def diagnostics_of(x: np.ndarray) -> dict[str, np.ndarray]:
    """`r_hat` and `ess` for each entry of chains × draws × entries. They are NaN for one that never moved."""
    half = x.shape[1] // 2
    split = np.concatenate([x[:, :half], x[:, -half:]])
    bulk, tails = _normal_scores(split), _normal_scores(np.abs(split - np.median(split, axis=(0, 1))))
    with np.errstate(invalid="ignore", divide="ignore"):
        return {"r_hat": np.maximum(_r_hat(bulk), _r_hat(tails)), "ess": _effective_size(bulk)}


def _normal_scores(x: np.ndarray) -> np.ndarray:
    from scipy.special import ndtri

    def ranks(values: np.ndarray) -> np.ndarray:
        """Ties share their mean rank. `scipy.stats` has this, but takes half a second to import."""
        _, place, counts = np.unique(values, return_inverse=True, return_counts=True)
        return (np.cumsum(counts) - (counts - 1) / 2)[place]

    pooled = x.reshape(-1, x.shape[-1])
    return ndtri((np.apply_along_axis(ranks, 0, pooled) - 3 / 8) / (len(pooled) + 1 / 4)).reshape(x.shape)


def _variances(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """That within the chains, and that of them all."""
    within, length = x.var(axis=1, ddof=1).mean(axis=0), x.shape[1]
    return within, within * (length - 1) / length + x.mean(axis=1).var(axis=0, ddof=1)


def _r_hat(x: np.ndarray) -> np.ndarray:
    within, total = _variances(x)
    return np.sqrt(total / within)


def _effective_size(x: np.ndarray) -> np.ndarray:
    (chains, length, _), (within, total) = x.shape, _variances(x)
    power = np.abs(np.fft.rfft(x - x.mean(axis=1, keepdims=True), 2 * length, axis=1)) ** 2
    covariance = np.fft.irfft(power.mean(axis=0), axis=0)[: length // 2 * 2] / length
    correlation = 1 - (within - covariance) / total
    correlation[0] = 1
    # Geyer's initial monotone sequence: sums of two lags are positive and fall, until noise takes over.
    pairs = np.minimum.accumulate(np.maximum(correlation[::2] + correlation[1::2], 0), axis=0)
    end = np.argmax(pairs == 0, axis=0)
    last = np.where(end > 0, np.maximum(correlation[2 * end, np.arange(len(end))], 0), 0)
    count = chains * length
    return count / np.maximum(2 * pairs.sum(axis=0) - 1 + last, 1 / np.log10(count))
