# The public names. `__init__.py` reads this list, and imports each name on first use.
from . import plots as plots
from .bifurcations import bifurcation as bifurcation
from .clustering import clusters as clusters
from .equations.coefficients import estimate_coefficients as estimate_coefficients
from .equations.formatting import format_equations as format_equations
from .feature_space import agreement as agreement
from .feature_space import explained_variance as explained_variance
from .feature_space import medoids as medoids
from .linearization import lyapunov_spectrum as lyapunov_spectrum
from .linearization import mean_jacobian as mean_jacobian
from .nuisance import nuisance_share as nuisance_share
from .orbits import cycles as cycles
from .orbits import fixed_points as fixed_points
from .supervised import classify as classify
from .supervised import regress as regress
from .transformer import FeatureTransformer as FeatureTransformer
from .transformer import by_subject as by_subject
