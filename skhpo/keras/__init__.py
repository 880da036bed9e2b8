"""Keras, in which any argument may be a space and every model has `search`.

>>> from skhpo import keras, space
>>> keras.Sequential().add(keras.layers.Dense(space.Int(16, 64))).add(keras.layers.Dense(1))
<Sequential with open choices: dense.units>
"""

import sys as _sys

from skhpo._keras.inline import hooks as _hooks
from skhpo._keras.inline.deferred import OpenChoicesError
from skhpo._keras.inline.mirror import mirror_modules as _mirror_modules
from skhpo._keras.inline.mirror import searchable

__all__ = ["OpenChoicesError", "searchable"]

_hooks.install()
_mirror_modules(_sys.modules[__name__])
