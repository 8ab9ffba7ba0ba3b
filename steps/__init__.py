"""The built-in steps. They use the public API alone, as a user's own steps would."""

# ruff: noqa: F403, I001
# pytest finds steps among this module's names, and `rehearse steps` lists them in this order.
from .phrases import PHRASES
from .given import *
from .supplies import *
from .when import *
from .providers import *
from .operations import *
from .cluster_api import *
from .failures import *
from .repairs import *
from .then_workloads import *
from .then_traffic import *
from .then_cluster import *
from .then_failures import *
from .then_verdict import *

__all__ = ["PHRASES"]
