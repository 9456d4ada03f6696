"""The built-in noise models, by their words in a problem file."""

from jaxpde.problem.noise import Noise
from jaxpde.problem.noise_models import LeastSquares, LogNormal, LogStudentT, Normal, Poisson, StudentT
from jaxpde.problem.outliers import OutlierMixture, SpotMixture

NOISES: dict[str, Noise] = {
    noise.name: noise
    for noise in (
        SpotMixture(),
        OutlierMixture(),
        LogNormal(),
        Normal(),
        Poisson(),
        StudentT(),
        LogStudentT(),
        LeastSquares(),
    )
}
