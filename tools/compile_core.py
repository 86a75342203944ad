"""Compile the hot core: each Python file of the package that has a .pxd beside it, which gives its C types.

    python tools/compile_core.py

The results go to src/ndfuse/_compiled. It needs Cython, setuptools, NumPy and a C compiler.
It builds only what has changed.
"""

from __future__ import annotations

import os
import runpy
import shutil
import sys
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Distribution, Extension

ROOT = Path(__file__).resolve().parents[1]
MACROS = [("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION"), ("NPY_TARGET_VERSION", "NPY_2_0_API_VERSION")]
DIRECTIVES = {
    "language_level": 3,
    "annotation_typing": False,  # annotations are for mypy, and would change what Cython's functions accept
    "infer_types": None,  # only where that cannot change a result
    "auto_pickle": False,
    "nonecheck": True,  # or None in place of an array would crash
}


def main() -> None:
    os.chdir(ROOT)
    # A .pxd with a C header beside it only declares that header to the others.
    typed = [x for x in sorted(Path("src").rglob("*.pxd")) if not x.with_suffix(".h").exists()]
    sources = {".".join(x.with_suffix("").parts[1:]): x.with_suffix(".py") for x in typed}
    loader = runpy.run_path("src/ndfuse/_compiled/__init__.py")
    manifest, jobs = Path(loader["MANIFEST"]), os.cpu_count() or 1
    lines = "".join(f"{module} {loader['checksum'](module)}\n" for module in sources)
    options = [] if sys.platform == "win32" else ["-O2", "-g0", "-ffp-contract=off", *sys.argv[1:]]
    settings = {"extra_compile_args": options, "include_dirs": ["src", numpy.get_include()], "define_macros": MACROS}
    headers = list(map(str, Path("src").rglob("*.h")))  # Cython does not find these itself
    extensions = [Extension(module, [str(path)], depends=headers, **settings) for module, path in sources.items()]
    extensions = cythonize(
        extensions, build_dir="build/c", include_path=["src"], compiler_directives=DIRECTIVES, nthreads=jobs, quiet=True
    )
    build = Distribution({"ext_modules": extensions}).get_command_obj("build_ext")
    build.build_lib, build.build_temp, build.parallel = "build/modules", "build/objects", jobs
    build.ensure_finalized()
    build.run()
    manifest.unlink(missing_ok=True)
    for module in sources:
        Path(loader["binary_path"](module)).unlink(missing_ok=True)  # a running process may have it mapped
        shutil.copy(build.get_ext_fullpath(module), loader["binary_path"](module))
    manifest.write_text(lines, encoding="ascii")


if __name__ == "__main__":
    main()
