"""What is special about each kind of model."""

from skhpo.families.base import Family
from skhpo.families.lookup import Families, default_space, family_of

__all__ = ["Families", "Family", "default_space", "family_of"]
