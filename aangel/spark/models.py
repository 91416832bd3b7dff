"""The pyspark.ml model of every algorithm."""

import posixpath
import tempfile
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyspark.ml import Model
from pyspark.ml.functions import array_to_vector
from pyspark.ml.util import DefaultParamsReader, DefaultParamsWriter, MLReadable, MLWritable
from pyspark.sql import functions

from aangel.api import load
from aangel.base.errors import InputError
from aangel.data.schema import Header
from aangel.launch.spark import for_arrow
from aangel.spark import scoring
from aangel.spark.params import Columns, Declared

_INPUTS = ("featuresCol", "userCol", "itemCol")
_OUTPUTS = (scoring.PREDICTION, scoring.SCORES, scoring.PROBABILITY, scoring.TOPICS)
_PIECE_BYTES = 1 << 22


class FittedModel(Model, Declared, MLReadable, MLWritable):
    """`model` is aangel's own, or an estimator that has it. `inputs` are the columns that it
    reads."""

    def __init__(self, model: Any = None, inputs: list[str] | None = None) -> None:
        super().__init__()
        self.model = model = getattr(model, "model_", model)
        self._shared: Any = None
        schema = model and model.schema
        self.inputs = inputs or (
            [each.name for each in schema.features] if schema else ["features"]
        )

    def _transform(self, dataset: Any) -> Any:
        header, outputs = Header(dataset.columns, "the DataFrame"), scoring.outputs_of(self.model)
        params = _INPUTS[1:] if self.model.algorithm == "als" else _INPUTS[:1]
        read = list(self.inputs)
        for place, param in enumerate(params):
            read[place] = self.getOrDefault(param) if self.isSet(param) else read[place]
        places = [header.place(name, "for the model") for name in read]
        names = [*map(self.getOrDefault, outputs)]
        for name in {*map(str.lower, names)}.intersection(map(str.lower, dataset.columns)):
            raise InputError(f"the DataFrame has a column {name!r} already")
        context = dataset.sparkSession.sparkContext
        if not self._shared or self._shared[0] is not context:
            self._shared = (context, context.broadcast(self.model))
        fields = ", ".join(f"{param} {kind}" for param, kind in outputs.items())
        score = scoring.scorer(self._shared[1], self.inputs)
        answers = functions.arrow_udf(score, f"struct<{fields}>")(
            *(for_arrow(dataset, place) for place in places)
        )
        # A column of its own, so that Spark calls the model once for all the outputs.
        scored = dataset.withColumn(self.uid, answers)
        columns = (_typed(scored[self.uid][param], kind) for param, kind in outputs.items())
        return scored.withColumns(dict(zip(names, columns, strict=True))).drop(self.uid)

    def write(self) -> _Writer:
        return _Writer(self)

    @classmethod
    def read(cls) -> _Reader:
        return _Reader(cls)


FittedModel._declare({name: Columns.declared()[name] for name in (*_INPUTS, *_OUTPUTS)})


def _typed(column: Any, kind: str) -> Any:
    return array_to_vector(column) if kind == scoring.VECTOR else column


class _Writer(DefaultParamsWriter):
    """The model file goes in pieces through Spark, which can reach every store that it can name."""

    def saveImpl(self, path: str) -> None:
        spark, fitted = self.sparkSession, self.instance
        with tempfile.TemporaryDirectory() as folder:
            fitted.model.save(file := Path(folder, "model"))
            content = file.read_bytes()
        starts = range(0, len(content), _PIECE_BYTES)
        pieces = {"start": starts, "piece": [content[at : at + _PIECE_BYTES] for at in starts]}
        spark.createDataFrame(pa.table(pieces)).write.parquet(posixpath.join(path, "data"))
        self.saveMetadata(fitted, path, spark, {"inputs": fitted.inputs})


class _Reader(DefaultParamsReader):
    def load(self, path: str) -> FittedModel:
        metadata = self.loadMetadata(path, self.sparkSession)
        pieces = self.sparkSession.read.parquet(posixpath.join(path, "data")).collect()
        with tempfile.NamedTemporaryFile() as file:
            file.writelines(row.piece for row in sorted(pieces, key=lambda row: row.start))
            file.flush()
            fitted = FittedModel(load(file.name), metadata["inputs"])
        fitted._resetUid(metadata["uid"])
        self.getAndSetParams(fitted, metadata)
        return fitted
