"""The API that a training program sees. A program is `async def main(worker, args)`."""

from aangel.base.kernel import helper, kernel
from aangel.data.block import Block
from aangel.program.dataset import Dataset, IndexedBlock, NumberedRows
from aangel.program.job import Job, Outcome
from aangel.program.options import JobOptions, RecoveryOptions
from aangel.program.regrouping import by_key, regrouped
from aangel.program.store import Stored
from aangel.program.worker import Worker
from aangel.ps import functions
from aangel.ps.client import Pending
from aangel.ps.counts import Counts
from aangel.ps.gradient_rules import FTRL, SGD, AdaGrad, Adam
from aangel.ps.index import Index
from aangel.ps.pull import Pull
from aangel.ps.rules import Mean, Replace, Rule, Sum
from aangel.ps.stores import Part
from aangel.ps.table import Table
from aangel.ps.tables import CountTable, DenseTable, SparseTable
from aangel.sync import optimizers
from aangel.sync.controller import Apply, Controller
from aangel.sync.merge import expected_pushes, merge_divisor
from aangel.sync.schedule import Rotation

__all__ = [
    "FTRL",
    "SGD",
    "AdaGrad",
    "Adam",
    "Apply",
    "Block",
    "Controller",
    "CountTable",
    "Counts",
    "Dataset",
    "DenseTable",
    "Index",
    "IndexedBlock",
    "Job",
    "JobOptions",
    "Mean",
    "NumberedRows",
    "Outcome",
    "Part",
    "Pending",
    "Pull",
    "RecoveryOptions",
    "Replace",
    "Rotation",
    "Rule",
    "SparseTable",
    "Stored",
    "Sum",
    "Table",
    "Worker",
    "by_key",
    "expected_pushes",
    "functions",
    "helper",
    "kernel",
    "merge_divisor",
    "optimizers",
    "regrouped",
]
