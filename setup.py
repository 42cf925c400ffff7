"""Builds the kernels. They are optional: without a C compiler the package runs on their Python twins."""

import os
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, find_packages, setup

KERNELS = Path("recordkit/kernels")
# Cython's own support code is most of what it writes. It is built once, as this module, and not into every kernel.
SHARED = "recordkit.kernels._cython_shared"


def extensions() -> list[Extension]:
    headers = [str(header) for header in sorted([*KERNELS.glob("*.h"), *KERNELS.glob("*.px[di]")])]
    kernels = [
        Extension(
            f"recordkit.kernels.{source.stem}",
            [str(source)],
            include_dirs=[str(KERNELS)],
            depends=headers,
            extra_compile_args=["-O3", "-g0"],
        )
        # The largest come first, so that no core is left with one of them at the end.
        for source in sorted(KERNELS.glob("*.pyx"), key=lambda source: -source.stat().st_size)
    ]
    built = cythonize(
        [Extension(SHARED, ["recordkit/kernels/_cython_shared.c"], extra_compile_args=["-O2", "-g0"]), *kernels],
        build_dir="build/cython",
        nthreads=os.cpu_count(),
        shared_utility_qualified_name=SHARED,
        # The kernels check their own bounds, once per range rather than once per element.
        compiler_directives={"language_level": 3, "boundscheck": False, "wraparound": False, "cdivision": True},
    )
    for extension in built:
        extension.optional = True  # cythonize() does not carry this flag over
    return built


if __name__ == "__main__":  # On macOS, Cython's worker processes import this file.
    setup(
        packages=[*find_packages(include=["recordkit*"]), "recordkit_cli"],
        package_dir={"recordkit_cli": "cli"},
        include_package_data=False,
        package_data={"recordkit": ["py.typed"]},
        options={"build_ext": {"parallel": os.cpu_count()}},
        ext_modules=extensions(),
    )
