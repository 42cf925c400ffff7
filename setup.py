"""Builds the kernels. They are optional: without a C compiler the package runs on their Python twins."""

import os
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, find_packages, setup

KERNELS = Path("recordkit/kernels")

extensions = cythonize(
    [
        Extension(
            f"recordkit.kernels.{source.stem}",
            [str(source)],
            include_dirs=[str(KERNELS)],
            depends=[str(header) for header in sorted([*KERNELS.glob("*.h"), *KERNELS.glob("*.px[di]")])],
            extra_compile_args=["-O3", "-g0"],
        )
        for source in sorted(KERNELS.glob("*.pyx"))
    ],
    build_dir="build/cython",
    # The kernels check their own bounds, once per range rather than once per element.
    compiler_directives={"language_level": 3, "boundscheck": False, "wraparound": False, "cdivision": True},
)
for extension in extensions:
    extension.optional = True  # cythonize() does not carry this flag over

setup(
    packages=[*find_packages(include=["recordkit*"]), "recordkit_cli"],
    package_dir={"recordkit_cli": "cli"},
    include_package_data=False,
    package_data={"recordkit": ["py.typed"]},
    options={"build_ext": {"parallel": os.cpu_count()}},
    ext_modules=extensions,
)
