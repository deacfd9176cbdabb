"""Translate each .pyx once. Compile those in `_kernels` for each instruction set that the compiler knows.

PYKERNELS_BUILD_TARGETS=avx2,generic builds only those targets.
"""

from __future__ import annotations

import gc
import os
import platform
import re
import runpy
import subprocess
import sys
import sysconfig
import tempfile
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy
from Cython import Tempita
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError, LinkError

PACKAGE = Path("pykernels")
KERNELS = PACKAGE / "_kernels"
GENERATED = Path("build", "c")
HEADER_FOLDERS = KERNELS / "simd", PACKAGE / "_runtime"
SIMD = runpy.run_path(str(KERNELS / "simd" / "flags.py"))
FLAGS, TARGETS, BY_MACHINE, FEATURES = (SIMD[name] for name in ("FLAGS", "TARGETS", "BY_MACHINE", "FEATURES"))
SHARED_MODULE = "pykernels._runtime.pykernels_cython"  # Cython's helpers, of which each module would have a copy
ALWAYS_INLINE = "-DCYTHON_INLINE=inline __attribute__((always_inline))"
# Most of the code is vectorized and unrolled by hand, or calls Python. GCC's -O1, with the few passes that such code
# needs and without those that find nothing in it, gives the same speed in half the time. GCC emits `vzeroupper` only
# under -fexpensive-optimizations.
GCC_QUICK = [
    "-O1", "-findirect-inlining", "-fpeel-loops", "-falign-loops", "-fexpensive-optimizations", "-fpeephole2",
    "-freorder-blocks-algorithm=stc", "-fno-tree-bit-ccp", "-fno-dse", "-fno-tree-dse", "-fno-tree-sink",
    "-fno-tree-reassoc", "-fno-tree-slsr", "-fno-ipa-modref", "-fno-if-conversion2", "-fno-ssa-backprop", "-Wno-psabi",
]  # fmt: skip
GCC_QUICKER = [*GCC_QUICK, "-fno-tree-dominator-opts", "-fno-thread-jumps"]  # for code with few branches that matter
GCC_BOOKKEEPING = [*GCC_QUICKER, "-fno-tree-pta", "-fno-expensive-optimizations", "-fno-peephole2"]
# GCC interleaves the four vectors of an unrolled loop only if it schedules before it allocates registers.
GCC_CHUNKS = [*GCC_QUICKER, "-fschedule-insns", "-fsched-pressure"]
# Loops that are unrolled by hand and leave some registers free are as tight with these as with -O3.
GCC_UNROLLED = [
    *GCC_QUICK, "-ftree-vectorize", "-fcaller-saves", "-flra-remat", "-fschedule-insns2", "-frerun-cse-after-loop",
    "-fcse-follow-jumps",
]  # fmt: skip
# Cython's temporaries lose `const`, and GCC cannot see that the register machine loads a block before it uses it.
GCC_QUIET = ["-Wno-discarded-qualifiers", "-Wno-maybe-uninitialized", "-Wno-sign-compare"]
SMALL_CALL = ".bind", ".call", ".resolve", ".execute", ".engine"  # a small call is mostly their bookkeeping
DIRECTIVES = {
    "language_level": 3, "boundscheck": False, "wraparound": False, "initializedcheck": False, "cdivision": True,
    "auto_pickle": False, "annotation_typing": False, "emit_code_comments": False,
}  # fmt: skip


def machines() -> list[str]:
    """The architectures to build for. A universal2 build on macOS has two."""
    apple = os.environ.get("ARCHFLAGS", sysconfig.get_config_var("CFLAGS") or "") if sys.platform == "darwin" else ""
    host = os.environ.get("_PYTHON_HOST_PLATFORM", platform.machine())  # set in a cross build
    return sorted(set(re.findall(r"-arch\s+(\S+)", apple))) or [host.rpartition("-")[2]]


def wanted_targets() -> dict[str, list[str]]:
    """The targets, each with the flags that keep its modules to its own architecture."""
    found: dict[str, list[str]] = {"generic": []}
    for machine in machines():
        found |= dict.fromkeys(BY_MACHINE.get(machine, []), ["-arch", machine] if len(machines()) > 1 else [])
    return {name: found[name] for name in os.environ.get("PYKERNELS_BUILD_TARGETS", ",".join(found)).split(",")}


def written(path: Path, text: str) -> Path:
    """A file that keeps its date if its text is the same, so that nothing is rebuilt."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.exists() or path.read_text() != text:
        path.write_text(text)
    return path


def chunk_texts() -> Iterator[Path]:
    """A kernel for each row of the table, and a register machine for each module's cheap rows."""
    uops_of = runpy.run_path(str(KERNELS / "stretches" / "uops.py"))["uops_of"]
    machine = (KERNELS / "stretches" / "machine.pyx.in").read_text()
    for module, rows in runpy.run_path(str(KERNELS / "chunks" / "table.py"))["MODULES"].items():
        is_integer = module == "scalar"
        template = KERNELS / "chunks" / ("scalar.pyx.in" if is_integer else "real.pyx.in")
        yield written(Path("build", "chunks", f"{module}.pyx"), Tempita.sub(template.read_text(), rows=rows))
        text = Tempita.sub(machine, uops=uops_of(rows, is_integer), is_integer=is_integer)
        yield written(Path("build", "chunks", f"machine_{module}.pyx"), text)


@cache
def headers_of(source: Path, target_header: str) -> set[Path]:
    """The project's headers that a C file includes, directly or not."""
    names = re.findall(r'#include (?:"(.*)"|PK_TARGET_HEADER)', source.read_text())
    found = {path for name in names for folder in HEADER_FOLDERS if (path := folder / (name or target_header)).exists()}
    return found.union(*(headers_of(path, target_header) for path in found))


def compiled(name: str, c_file: Path, flags: list[str], header: str = "generic.h", bits: int = 32) -> Extension:
    return Extension(
        name,
        [str(c_file)],
        include_dirs=[numpy.get_include(), *map(str, HEADER_FOLDERS)],
        define_macros=[
            ("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION"),
            ("NPY_TARGET_VERSION", "NPY_2_0_API_VERSION"),
            ("PK_TARGET_HEADER", f'"{header}"'),
            ("PK_BITS", str(bits)),
        ],
        extra_compile_args=[*FLAGS, *flags],
        depends=[*map(str, headers_of(c_file, header)), str(KERNELS / "simd" / "flags.py"), "setup.py"],
    )


def for_each_target(text: Extension) -> Iterator[Extension]:
    """The modules of one translated kernel text. Unless its name gives its type, there is one for each precision."""
    stem, c_file = text.name.rpartition(".")[2], Path(text.sources[0])
    has_one_type = stem.endswith(("float32", "float64", "int8", "scalar"))
    builds: list[tuple[str, str, list[str]]] = [(target, target, []) for target in wanted_targets()]
    if stem.endswith("int8"):
        builds += [(name, target, [*flags, f"-DPK_FEATURE_{name}"]) for name, (target, flags) in FEATURES.items()]
    for prefix, target, feature_flags in builds:
        if target not in wanted_targets():
            continue
        (header, target_flags), arch = TARGETS[target], wanted_targets()[target]
        flags = ["-O3", ALWAYS_INLINE, *target_flags, *feature_flags, f"-DPK_TARGET_{target}", *arch]
        for suffix in [""] if has_one_type else ["_float32", "_float64"]:
            name = f"{prefix}_{stem}{suffix}"
            module = compiled(f"pykernels._kernels.{name}", c_file, flags, header, 64 if "float64" in name else 32)
            # Python looks for a function that has the module's name. Each module needs its own object file, too.
            renamed = f'#define PyInit_{stem} PyInit_{name}\n#include "{c_file.relative_to(GENERATED)}"\n'
            module.sources, module.extra_link_args = [str(written(GENERATED / f"{name}.c", renamed))], arch
            module.depends.append(str(c_file))
            yield module


def extensions(jobs: int) -> list[Extension]:
    kernels = [Extension(f"pykernels._kernels.{path.stem}", [str(path)]) for path in chunk_texts()]
    kernels += [Extension(f"pykernels._kernels.{path.stem}", [str(path)]) for path in sorted(KERNELS.rglob("*.pyx"))]
    others = [Extension(".".join(path.with_suffix("").parts), [str(path)]) for path in sorted(PACKAGE.glob("*/*.pyx"))]
    others.append(Extension(SHARED_MODULE, [f"{SHARED_MODULE.replace('.', '/')}.c"]))
    translated = cythonize(
        kernels + others, build_dir=str(GENERATED), include_path=["."], nthreads=jobs, compiler_directives=DIRECTIVES,
        shared_utility_qualified_name=SHARED_MODULE,
    )  # fmt: skip
    modules: list[Extension] = []  # the slowest to compile come first, so that no core idles at the end
    for text in translated:
        if text.name.startswith("pykernels._kernels."):
            modules += for_each_target(text)
        else:
            flags = [ALWAYS_INLINE] if text.name.endswith(SMALL_CALL) else []
            modules.append(compiled(text.name, Path(text.sources[0]), [*flags, *text.extra_compile_args]))
    return modules


def gcc_flags(name: str) -> list[str]:
    """What GCC gets for a module, after the flags that every compiler gets."""
    _, folder, module = name.split(".")
    if name.endswith(SMALL_CALL):
        return GCC_QUICK
    if folder != "_kernels":
        return [] if folder == "_drivers" or module == "packing" else GCC_BOOKKEEPING
    target, _, kernels = module.partition("_")
    if kernels in ("float32", "float64"):
        return GCC_CHUNKS
    if kernels.startswith("machine"):
        return GCC_QUICK
    if kernels == "scalar":
        return [*GCC_QUICK, "-ftree-vectorize"]
    if target == "generic" and any(machine in BY_MACHINE for machine in machines()):  # only the oldest CPUs run it
        return [*GCC_QUICKER, "-ftree-vectorize"]
    has_gemm = kernels.startswith(("gemm", "attention", "winograd"))  # it gains a tenth by -O3, which spills no sums
    return [] if has_gemm or kernels.startswith("moments") else GCC_UNROLLED


class Build(build_ext):
    """Leaves out what the compiler lacks: OpenMP, SVE, or an 8-bit instruction."""

    extensions: list[Extension]

    def finalize_options(self) -> None:
        super().finalize_options()
        if self.editable_mode:  # share the work with `build_ext --inplace`; pip would start afresh in a new folder
            self.build_lib = f"build/lib.{sysconfig.get_platform()}-{sys.implementation.cache_tag}"

    def accepts(self, flags: list[str], code: str = "", link: bool = False) -> bool:
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder, "probe.c")
            source.write_text(code + "\n")
            try:
                objects = self.compiler.compile([str(source)], folder, extra_postargs=["-Werror", *flags])
                if link:
                    self.compiler.link_shared_object(objects, "probe.so", folder, extra_postargs=flags)
            except (CompileError, LinkError):
                return False
        return True

    def precompile_headers(self, target: str) -> None:
        """Reading them for each module would be an eighth of the build. GCC ignores a result that does not fit."""
        text = "#define PY_SSIZE_T_CLEAN\n#include <Python.h>\n" + "#include <immintrin.h>\n" * (target != "generic")
        header = written(Path(self.build_temp, f"{target}_prefix.h"), text)
        flags = [*FLAGS, *TARGETS[target][1], *(f"-I{folder}" for folder in self.include_dirs)]
        if not (result := header.with_suffix(".h.gch")).exists():
            subprocess.check_call([*self.compiler.compiler_so, *flags, header, "-o", result])
        for module in self.extensions:
            if f'"{target}.h"' in dict(module.define_macros).values():
                module.extra_compile_args += ["-include", str(header)]

    def build_extensions(self) -> None:
        openmp = self.accepts(["-fopenmp"], "#include <omp.h>\nint f(void) { return omp_get_max_threads(); }", True)
        if not openmp:
            warnings.warn("This compiler has no OpenMP: pykernels will run on one thread.", stacklevel=1)
        gcc = self.accepts([*GCC_CHUNKS, *GCC_UNROLLED])
        sve = "#include <arm_sve.h>\ntypedef svfloat32_t v __attribute__((arm_sve_vector_bits(256)));"
        if "aarch64" in machines() and not self.accepts(TARGETS["sve256"][1], sve + "v f(v a) { return a * a; }"):
            warnings.warn("This compiler has no fixed-length SVE: those targets are left out.", stacklevel=1)
            self.extensions = [module for module in self.extensions if ".sve" not in module.name]
        for feature, (target, flags) in FEATURES.items():
            if target in wanted_targets() and not self.accepts([*flags, *wanted_targets()[target]]):
                warnings.warn(f"This compiler has no {feature}: 8-bit products will do without it.", stacklevel=1)
                self.extensions = [module for module in self.extensions if f".{feature}_" not in module.name]
        for module in self.extensions:
            if gcc:
                module.extra_compile_args += [*gcc_flags(module.name), *GCC_QUIET]
            if module.name.endswith(("team", "parallel")) and openmp:
                module.extra_compile_args.append("-fopenmp")
                module.extra_link_args.append("-fopenmp")
        with ThreadPoolExecutor() as pool:
            list(pool.map(self.precompile_headers, {"generic", *SIMD["X86"]} & {*wanted_targets()} if gcc else ()))
        super().build_extensions()


gc.disable()  # Cython's syntax trees are large and long-lived, so looking for garbage in them only takes time
if __name__ == "__main__":  # cythonize's workers import this file
    jobs = min(os.cpu_count() or 1, 8)
    setup(ext_modules=extensions(jobs), cmdclass={"build_ext": Build}, options={"build_ext": {"parallel": jobs}})
