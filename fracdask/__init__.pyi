from .accuracy.areas import area as area
from .accuracy.validation import validate as validate
from .cube.indices import index as index
from .cube.statistics import describe as describe
from .errors import InputError as InputError
from .errors import Notice as Notice
from .io.class_maps import open_classes as open_classes
from .io.images import open_image as open_image
from .io.info import info as info
from .io.libraries import open_library as open_library
from .io.writing import write as write
from .models.model import Model as Model
from .models.model import open_model as open_model
from .models.prediction import predict as predict
from .models.training import train as train
from .reference.aggregation import aggregate as aggregate
from .reference.sampling import sample as sample
from .scoring.folds import folds as folds
from .unmixing.linear import unmix as unmix
from .workflows.fractions import map_fractions as map_fractions

__version__: str
