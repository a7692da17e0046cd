"""Each module adds the suites of one family of operators to the catalogue."""

from opconform.reference.operator import family_modules

family_modules(__name__)
