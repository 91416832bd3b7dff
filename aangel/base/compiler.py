"""Compile modules of kernels to object files: `python -m aangel.base.compiler MODULE PATH ...`."""

import functools
import gc
import sys
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
import numba
from numba import types
from numba.extending import intrinsic, register_jitable

from aangel.base import simd_lowering  # noqa: F401  # It registers itself.
from aangel.base.arrays import Layout
from aangel.base.children import exit_with_parent
from aangel.base.kernel import HELPERS, KERNELS, Kernel
from aangel.base.lowering import WORD, read_argument
from aangel.base.names import find_module
from aangel.base.object_cache import supply, target_machine

# Of fast math only fused multiply-add: the rest assumes that there is no NaN, or reorders sums.
FLAGS = {"_nrt": False, "error_model": "numpy", "fastmath": {"contract"}, "forceinline": True}
FLAGS |= {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
SCALARS = {int: types.int64, float: types.float64, bool: types.boolean, None: types.none}


def entry_point(kernel: Kernel, dtypes: tuple[str, ...]) -> Any:
    """A C function that takes the kernel's arguments as an array of 64-bit words."""
    remaining = iter(dtypes)
    kinds = [
        types.Array(getattr(types, next(remaining)), kind.ndim, "C")
        if isinstance(kind, Layout)
        else SCALARS[kind]
        for kind in kernel.parameters
    ]
    result = SCALARS[kernel.result]
    body = numba.njit(result(*kinds), **FLAGS)(kernel.function)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        words = [builder.load(builder.gep(arguments[0], [WORD(at)])) for at in range(len(kinds))]
        values = [read_argument(context, builder, *pair) for pair in zip(kinds, words, strict=True)]
        return context.make_tuple(builder, signature.return_type, values)

    unpack = intrinsic(lambda _, words: (types.Tuple(kinds)(words), emit))
    declare = numba.cfunc(result(types.CPointer(types.int64)), _nrt=False, error_model="numpy")
    return declare(lambda words: body(*unpack(words)))


def compile_module(name: str) -> bytes:
    name = find_module(name).__name__
    while HELPERS:
        register_jitable(**FLAGS)(HELPERS.pop())
    machine = target_machine()
    module = llvm.parse_assembly("")
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    for kernel in KERNELS[name]:
        for symbol, dtypes in kernel.variants.items():
            module.link_in(_exporting_only(entry_point(kernel, dtypes), symbol))
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=3))
    builder.getModulePassManager().run(module, builder)
    for function in module.functions:
        if function.is_declaration and function.name.startswith(("NRT_", "numba_", "Py")):
            raise TypeError(f"a kernel in {name} allocates or raises: it needs {function.name}")
    image: bytes = machine.emit_object(module)
    return image


def _exporting_only(entry: Any, symbol: str) -> Any:
    module = llvm.parse_assembly(entry.inspect_llvm())
    for value in (*module.functions, *module.global_variables):
        if value.name == entry.native_name:
            value.name = symbol
        elif not value.is_declaration:
            value.linkage = "internal"
    return module


if __name__ == "__main__":
    exit_with_parent()
    gc.set_threshold(500_000)  # numba makes millions of objects, and keeps most.
    # LLVM would turn conditional moves in loops back into branches, which random data defeats.
    if llvm.get_process_triple().startswith("x86"):
        llvm.set_option("", "-x86-cmov-converter=false")
    for module_name, path in zip(sys.argv[1::2], sys.argv[2::2], strict=True):
        supply(Path(path), functools.partial(compile_module, module_name))
