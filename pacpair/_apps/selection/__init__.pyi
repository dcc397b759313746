from . import defaults as defaults
from ._folds import folds_by_count as folds_by_count
from ._folds import folds_by_unit as folds_by_unit
from ._select import Evidence as Evidence
from ._select import Setting as Setting
from ._select import read_setting as read_setting
from ._select import select as select
