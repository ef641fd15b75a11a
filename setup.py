"""Builds each kernel once per instruction set.

TAGITED_OPENMP=0 builds without threads. TAGITED_CHECKED=1 builds with bounds checks and sanitizers.
"""

import os
import sys
import sysconfig
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

SOURCES = Path("tagited/_kernels")
KERNELS = sorted({source.stem for source in SOURCES.glob("*.pyx")} - {"machine"})
OPENMP = os.environ.get("TAGITED_OPENMP") != "0"
CHECKED = os.environ.get("TAGITED_CHECKED") == "1"
# One wheel serves every later Python too. A free-threaded one has no such stable interface.
STABLE_ABI = not sysconfig.get_config_var("Py_GIL_DISABLED")

if sys.platform == "win32":
    compile_flags, link_flags = (
        ["/O2", "/std:c++17", "/permissive-", *(["/openmp"] if OPENMP else [])],
        [],
    )
    avx2_flags = ["/arch:AVX2"]
else:
    compile_flags = ["-O3", "-g0", "-std=c++17", "-fno-math-errno"]
    link_flags = []
    avx2_flags = ["-mavx2", "-mfma"]
    if OPENMP and sys.platform == "darwin":
        compile_flags += ["-Xpreprocessor", "-fopenmp"]
        link_flags += ["-lomp"]
    elif OPENMP:
        compile_flags += ["-fopenmp"]
        link_flags += ["-fopenmp", "-ldl"]
    if CHECKED:
        sanitizers = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
        compile_flags += ["-O1", "-g1", "-fno-wrapv", *sanitizers]
        link_flags += sanitizers


class BuildKernels(build_ext):
    """Runs Cython only when compiling, so that an sdist neither waits for C++ nor ships it."""

    def build_extensions(self) -> None:
        # File dates cannot tell that the compiler or a switch has changed since the last build.
        self.force = self.compiler.force = True
        self.parallel = True  # an editable install would drop this from setup()'s options
        directives = {"boundscheck": CHECKED, "initializedcheck": False}
        directives |= {"language_level": 3, "wraparound": False, "cdivision": True}
        for module in self.extensions:
            folder = f"build/{'checked' if CHECKED else 'cython'}/{module.name}"
            [translated] = cythonize([module], build_dir=folder, compiler_directives=directives)
            module.sources = translated.sources
        super().build_extensions()


def extensions(package: str, names: list[str], flags: list[str]) -> list[Extension]:
    return [
        Extension(
            f"{package}.{name}",
            [(SOURCES / f"{name}.pyx").as_posix()],
            depends=[header.as_posix() for header in SOURCES.glob("*.hpp")],
            include_dirs=[str(SOURCES)],
            language="c++",
            extra_compile_args=compile_flags + flags,
            extra_link_args=link_flags,
            define_macros=[("Py_LIMITED_API", "0x030B0000")] if STABLE_ABI else [],
            py_limited_api=STABLE_ABI,
        )
        for name in names
    ]


modules = extensions("tagited._kernels", ["machine"], [])
modules += extensions("tagited._kernels.baseline", KERNELS, [])
if sysconfig.get_platform().endswith(("x86_64", "amd64")):
    modules += extensions("tagited._kernels.avx2", KERNELS, avx2_flags)

setup(
    ext_modules=modules,
    cmdclass={"build_ext": BuildKernels},
    # A wheel serves the Python that built it and later ones. Earlier ones may not find its modules.
    options={"bdist_wheel": {"py_limited_api": STABLE_ABI and f"cp3{sys.version_info.minor}"}},
)
