"""The API that a training program sees. A program is `async def main(worker, args)`."""

from aangel.data.block import Block
from aangel.program import optimizers
from aangel.program.dataset import Dataset, IndexedBlock
from aangel.program.job import Job, JobOptions, Outcome
from aangel.program.worker import Worker
from aangel.ps.index import Index
from aangel.ps.pull import Pull
from aangel.ps.stores import Part
from aangel.ps.tables import DenseTable, SparseTable
from aangel.sync.merge import merge_divisor

__all__ = [
    "Block",
    "Dataset",
    "DenseTable",
    "Index",
    "IndexedBlock",
    "Job",
    "JobOptions",
    "Outcome",
    "Part",
    "Pull",
    "SparseTable",
    "Worker",
    "merge_divisor",
    "optimizers",
]
