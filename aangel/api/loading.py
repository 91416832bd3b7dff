"""A model from its file."""

import os

from aangel.algos import model_file
from aangel.algos.algorithm import Model
from aangel.algos.catalogue import model_class
from aangel.base.errors import InputError
from aangel.base.places import shown


def load(path: str | os.PathLike[str]) -> Model:
    description, arrays = model_file.read(path)
    try:
        kind: type[Model] = model_class(description["algorithm"])
        return kind(description, arrays)
    except InputError as error:
        raise InputError(f"{shown(path)}: {error}") from None
