# For editors and type checkers, which cannot follow the mirror.
from keras import *  # noqa: F403

from skhpo._keras.inline.deferred import OpenChoicesError as OpenChoicesError
from skhpo._keras.inline.mirror import searchable as searchable
