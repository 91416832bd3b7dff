"""Compile modules of kernels to object files: `python -m aangel.base.compiler MODULE PATH ...`."""

import functools
import gc
import sys
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
import numba
from numba import types
from numba.extending import register_jitable

from aangel.base import simd_lowering  # noqa: F401  # It registers itself.
from aangel.base.arrays import Layout
from aangel.base.children import exit_with_parent
from aangel.base.entry import entry_module
from aangel.base.kernel import HELPERS, KERNELS, Kernel
from aangel.base.names import find_module
from aangel.base.object_cache import supply, target_machine

# Of fast math only fused multiply-add: the rest assumes that there is no NaN, or reorders sums.
FLAGS = {"_nrt": False, "error_model": "numpy", "fastmath": {"contract"}, "forceinline": True}
FLAGS |= {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
SCALARS = {int: types.int64, float: types.float64, bool: types.boolean, None: types.none}


def compile_kernel(kernel: Kernel) -> Any:
    """A module that exports only the kernel's entry."""
    name, function = kernel.symbol, numba.njit(**FLAGS)(kernel.function)
    for parameters in kernel.variants:
        function.compile(SCALARS[kernel.result](*map(_numba_type, parameters)))
    variants = list(function.overloads.values())
    module = llvm.parse_assembly(str(entry_module(name, variants)))
    for variant in variants:
        module.link_in(llvm.parse_assembly(variant.library.get_llvm_str()))
    for value in (*module.functions, *module.global_variables):
        if value.name != name and not value.is_declaration:
            value.linkage = "internal"
    return module


def _numba_type(kind: Any) -> Any:
    if isinstance(kind, Layout):
        return types.Array(getattr(types, kind.dtypes[0]), kind.ndim, "C")
    return SCALARS[kind]


def compile_module(name: str) -> bytes:
    name = find_module(name).__name__
    while HELPERS:
        register_jitable(**FLAGS)(HELPERS.pop())
    features = llvm.get_host_cpu_features().flatten()
    machine = target_machine(cpu=llvm.get_host_cpu_name(), features=features, opt=3)
    module = llvm.parse_assembly("")
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    for kernel in KERNELS[name]:
        module.link_in(compile_kernel(kernel))
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=3))
    builder.getModulePassManager().run(module, builder)
    for function in module.functions:
        if function.is_declaration and function.name.startswith(("NRT_", "numba_")):
            raise TypeError(f"a kernel in {name} allocates or raises: it needs {function.name}")
    image: bytes = machine.emit_object(module)
    return image


if __name__ == "__main__":
    exit_with_parent()
    gc.set_threshold(500_000)  # numba makes millions of objects, and keeps most.
    # LLVM would turn conditional moves in loops back into branches, which random data defeats.
    if llvm.get_process_triple().startswith("x86"):
        llvm.set_option("", "-x86-cmov-converter=false")
    for module_name, path in zip(sys.argv[1::2], sys.argv[2::2], strict=True):
        supply(Path(path), functools.partial(compile_module, module_name))
