# The public API. `lazy_loader` reads this file to import each name when it is first used.

from . import datasets as datasets
from .api.fitting import fit as fit
from .api.result import FitResult as FitResult
from .api.scoring import score as score
from .api.scoring import simulate as simulate
from .errors import InputError as InputError
from .errors import JaxpdeError as JaxpdeError
from .errors import SolveError as SolveError
from .io.circuit.file import CircuitFile as CircuitFile
from .io.circuit.file import read_circuit as read_circuit
from .io.images import read_image as read_image
from .io.images import read_labels as read_labels
from .io.images import read_mask as read_mask
from .io.images import write_image as write_image
from .io.problem_file import read_problem as read_problem
from .models.artificial import Spots as Spots
from .models.artificial import artificial_image as artificial_image
from .models.artificial import branching_vessels as branching_vessels
from .models.ccl21 import ccl21_problem as ccl21_problem
from .models.circuit.fitting import circuit_problem as circuit_problem
from .models.circuit.gap_genes import six_gene_circuit as six_gene_circuit
from .numerics.grid import Grid as Grid
from .numerics.setting import Setting as Setting
from .numerics.steady import ReactionDiffusion as ReactionDiffusion
from .numerics.steady import steady_state as steady_state
from .optimize.newton import BoundedNewton as BoundedNewton
from .problem.experiment import Experiment as Experiment
from .problem.image import Image as Image
from .problem.noise import LeastSquares as LeastSquares
from .problem.noise import LogNormal as LogNormal
from .problem.noise import LogStudentT as LogStudentT
from .problem.noise import Normal as Normal
from .problem.noise import OutlierMixture as OutlierMixture
from .problem.noise import StudentT as StudentT
from .problem.parameter import Gaussian as Gaussian
from .problem.parameter import Parameter as Parameter
from .problem.problem import Problem as Problem

__version__: str
