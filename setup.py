"""Build the drivers once, and the chunk kernels once for each instruction set that the compiler knows.

PYKERNELS_BUILD_TARGETS=avx2,generic builds only those targets.
"""

from __future__ import annotations

import os
import platform
import re
import runpy
import sys
import sysconfig
import tempfile
import warnings
from pathlib import Path

import numpy
from Cython import Tempita
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError, LinkError

PACKAGE = Path("pykernels")
SIMD = runpy.run_path(str(PACKAGE / "_simd" / "flags.py"))
FLAGS, TARGETS, BY_MACHINE, FEATURES = (SIMD[name] for name in ("FLAGS", "TARGETS", "BY_MACHINE", "FEATURES"))
ALWAYS_INLINE = "-DCYTHON_INLINE=inline __attribute__((always_inline))"
KERNEL_FLAGS = ["-O3", ALWAYS_INLINE]
# GCC interleaves the four vectors of an unrolled loop only if it schedules before it allocates registers.
GCC_KERNEL_FLAGS = ["-fschedule-insns", "-fsched-pressure", "-fno-unswitch-loops", "-fno-split-loops", "-Wno-psabi"]
DIRECTIVES = {
    "language_level": 3, "boundscheck": False, "wraparound": False, "initializedcheck": False, "cdivision": True,
    "auto_pickle": False, "annotation_typing": False,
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


def extension(name: str, source: Path, header: str = "generic.h", bits: int = 32, *flags: str) -> Extension:
    return Extension(
        name,
        [str(source)],
        include_dirs=[numpy.get_include(), str(PACKAGE / "_simd"), str(PACKAGE / "_runtime")],
        define_macros=[
            ("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION"),
            ("PK_TARGET_HEADER", f'"{header}"'),
            ("PK_BITS", str(bits)),
        ],
        extra_compile_args=[*FLAGS, *flags],
        depends=[str(path) for folder in ("_simd", "_runtime") for path in (PACKAGE / folder).glob("*.h")],
    )


def target_extension(name: str, text: str, target: str, bits: int, *flags: str) -> Extension:
    source = Path("build", "targets", f"{name}.pyx")
    source.parent.mkdir(parents=True, exist_ok=True)
    if not source.exists() or source.read_text() != text:
        source.write_text(text)
    (header, target_flags), arch = TARGETS[target], wanted_targets()[target]
    module = extension(f"pykernels._targets.{name}", source, header, bits, *KERNEL_FLAGS, *target_flags, *flags, *arch)
    module.extra_link_args += arch
    return module


def chunk_extensions() -> list[Extension]:
    found = []
    for module, rows in runpy.run_path(str(PACKAGE / "_chunks" / "table.py"))["MODULES"].items():
        template = PACKAGE / "_targets" / ("scalar.pyx.in" if module == "scalar" else "real.pyx.in")
        text = Tempita.sub(template.read_text(), rows=rows)
        for target in wanted_targets():
            # These are vectorized by hand, and the compiler would pack the pointers.
            flags = ["-fno-tree-slp-vectorize"] * (module != "scalar" and target != "generic")
            found.append(
                target_extension(f"{target}_{module}", text, target, 64 if module == "float64" else 32, *flags)
            )
    return found


def product_extensions() -> list[Extension]:
    folder, found = PACKAGE / "_products", []
    for target in wanted_targets():
        modules: dict[str, tuple[int, list[str], list[str]]] = {  # bits, files and flags
            f"{target}_products32": (32, ["reals", "bytes"], []),
            f"{target}_products64": (64, ["reals"], []),
        }
        for feature, (base, flags) in FEATURES.items():
            if base == target:
                modules[feature] = (32, ["bytes"], [*flags, f"-DPK_FEATURE_{feature}"])
        for name, (bits, files, flags) in modules.items():
            text = Tempita.sub((folder / "kernels.pyx.in").read_text(), files=files)
            found.append(target_extension(name, text, target, bits, *flags, f"-DPK_TARGET_{target}", f"-I{folder}"))
            found[-1].depends.append(str(folder / "dot.h"))
        for bits in (32, 64):
            text, flags = (folder / "attention.pyx.in").read_text(), [f"-DPK_TARGET_{target}", f"-I{folder}"]
            found.append(target_extension(f"{target}_attention{bits}", text, target, bits, *flags))
            found[-1].depends += [str(path) for path in folder.glob("*.h")]
    return found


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

    def build_extensions(self) -> None:
        openmp = self.accepts(["-fopenmp"], "#include <omp.h>\nint f(void) { return omp_get_max_threads(); }", True)
        if not openmp:
            warnings.warn("This compiler has no OpenMP: pykernels will run on one thread.", stacklevel=1)
        gcc = self.accepts(GCC_KERNEL_FLAGS)
        sve = "#include <arm_sve.h>\ntypedef svfloat32_t v __attribute__((arm_sve_vector_bits(256)));"
        if "aarch64" in machines() and not self.accepts(TARGETS["sve256"][1], sve + "v f(v a) { return a * a; }"):
            warnings.warn("This compiler has no fixed-length SVE: those targets are left out.", stacklevel=1)
            self.extensions = [module for module in self.extensions if ".sve" not in module.name]
        for feature, (target, flags) in FEATURES.items():
            if target in wanted_targets() and not self.accepts([*flags, *wanted_targets()[target]]):
                warnings.warn(f"This compiler has no {feature}: 8-bit products will do without it.", stacklevel=1)
                self.extensions = [module for module in self.extensions if not module.name.endswith(feature)]
        for module in self.extensions:
            if module.name.endswith(("_float32", "_float64", "_scalar")):
                module.extra_compile_args += GCC_KERNEL_FLAGS * gcc
            elif module.name.endswith(("team", "parallel")) and openmp:
                module.extra_compile_args.append("-fopenmp")
                module.extra_link_args.append("-fopenmp")
            if module.name.endswith("engine"):
                module.extra_compile_args.append("-O3")  # vectorizes the strided copies
            if re.search(r"_call|_layers.(?!packing)", module.name):  # a small call is mostly their bookkeeping
                module.extra_compile_args.append(ALWAYS_INLINE)
        super().build_extensions()


if __name__ == "__main__":  # cythonize's workers import this file
    jobs = min(os.cpu_count() or 1, 8)
    shared = [extension(".".join(path.with_suffix("").parts), path) for path in sorted(PACKAGE.glob("*/*.pyx"))]
    setup(
        ext_modules=cythonize(
            chunk_extensions() + product_extensions() + shared, build_dir="build/c", include_path=["."], nthreads=jobs,
            compiler_directives=DIRECTIVES,
        ),
        cmdclass={"build_ext": Build},
        options={"build_ext": {"parallel": jobs}},
    )  # fmt: skip
