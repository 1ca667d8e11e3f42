"""Compile the native modules once, and the kernels once for each instruction set."""

import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

PACKAGE = Path("src/gaussx")
HEADER_DIRECTORIES = [PACKAGE / "_kernel_parts/basics", PACKAGE / "_native"]
LIMITED_API = not sysconfig.get_config_var("Py_GIL_DISABLED")
# Visual Studio's tools build for this Python, with CC=clang-cl in place of their compiler if set.
VISUAL_STUDIO = "MSC" in sys.version
CLANG_CL = VISUAL_STUDIO and "clang-cl" in os.environ.get("CC", "")
PLAIN_MSVC = VISUAL_STUDIO and not CLANG_CL
# Cross-builds name their target in _PYTHON_HOST_PLATFORM, which get_platform() obeys.
PLATFORM = sysconfig.get_platform()
MACOS = PLATFORM.startswith("macosx")
# Features are named one by one: -march=x86-64-v4 makes clang prefer 256-bit vectors.
INSTRUCTION_SETS = {
    "baseline": [],
    "avx2": ["-mavx2", "-mfma"],
    "avx512": ["-mavx512f", "-mavx512dq", "-mavx512vl", "-mfma", "-mprefer-vector-width=512"],
}
OPTIMIZATION_FLAGS = ["-O3", "-g0", "-ffp-contract=fast", "-fno-math-errno", "-fno-wrapv"]
# The AVX2 blocks use all 16 registers. Clang's scheduler makes them spill, at half the speed.
NO_CLANG_SCHEDULER = ["-mllvm", "-enable-misched=false"]
DIRECTIVES = {
    "language_level": 3,
    "boundscheck": False,
    "wraparound": False,
    "cdivision": True,
    "cpow": True,
    "auto_pickle": False,
    "binding": False,
    "freethreading_compatible": True,
}


def get_target_processors() -> set[str]:
    """Return the processors to compile for; one macOS binary can serve two."""
    if MACOS and (requested := re.findall(r"-arch\s+(\S+)", os.environ.get("ARCHFLAGS", ""))):
        return set(requested)
    processor = PLATFORM.rpartition("-")[2]
    return {"arm64", "x86_64"} if processor == "universal2" else {processor}


def select_instruction_sets() -> list[str]:
    """Return the kernel builds. GAUSSX_BUILD restricts them during development."""
    if requested := os.environ.get("GAUSSX_BUILD"):
        return requested.split(",")
    # MSVC has no vector extensions, so simd.h gives it one lane whatever the processor.
    if PLAIN_MSVC or get_target_processors().isdisjoint({"x86_64", "amd64"}):
        return ["baseline"]
    return ["baseline", "avx2"] if MACOS else list(INSTRUCTION_SETS)


def get_compiler_flags(features: list[str], is_clang: bool) -> list[str]:
    """Return the optimization flags and `features` in the compiler's syntax."""
    if PLAIN_MSVC:
        return []
    flags = OPTIMIZATION_FLAGS + (NO_CLANG_SCHEDULER if is_clang and "-mavx2" in features else [])
    if CLANG_CL:
        return [f"/clang:{flag}" for flag in flags + features]
    if len(get_target_processors()) > 1:
        features = [argument for flag in features for argument in ("-Xarch_x86_64", flag)]
    return flags + features


def create_extension(name: str, source: str, features: list[str]) -> Extension:
    """Describe one compiled module; `BuildKernels` completes its flags."""
    return Extension(
        f"gaussx.{name}",
        [f"src/gaussx/{source}.pyx"],
        include_dirs=list(map(str, HEADER_DIRECTORIES)),
        depends=[header.as_posix() for header in PACKAGE.rglob("*.h")],
        define_macros=[("Py_LIMITED_API", "0x030B0000")] if LIMITED_API else [],
        extra_compile_args=features,
        py_limited_api=LIMITED_API,
    )


class BuildKernels(build_ext):
    """Build the modules in parallel."""

    def build_extensions(self) -> None:
        """Set up the compiler, translate the sources, and compile on every processor."""
        if VISUAL_STUDIO:
            self.configure_visual_studio()
            is_clang = CLANG_CL
        else:
            self.drop_library_search_paths()
            version = subprocess.check_output([*self.compiler.compiler_so, "--version"])
            is_clang = b"clang" in version
        for module in self.extensions:
            # One directory each, since several modules share a source.
            [translated] = cythonize(
                module,
                build_dir=f"build/cython/{module.name}",
                include_path=["src"],
                compiler_directives=DIRECTIVES,
            )
            module.sources = translated.sources
            module.extra_compile_args = get_compiler_flags(module.extra_compile_args, is_clang)
        self.parallel = self.parallel or True
        super().build_extensions()

    def configure_visual_studio(self) -> None:
        """Find the tools before the threads race to do so, and obey CC, as setuptools does not."""
        if not self.compiler.initialized:
            self.compiler.initialize()
        if CLANG_CL:
            self.compiler.cc = os.environ["CC"]

    def drop_library_search_paths(self) -> None:
        """Remove the run-time search paths that pyenv and conda add to the linker's flags."""
        self.compiler.linker_so = [
            argument
            for argument in self.compiler.linker_so
            if not re.match("-Wl,-rpath[,=]", argument)
        ]


def read_description() -> str:
    """Return the README without its images and links to files, which an index cannot follow."""
    text = Path("README.md").read_text(encoding="utf-8")
    text = re.sub(r"!\[[^]]*]\((?!https?:)[^)]*\)\n*", "", text)
    return re.sub(r"\[([^]]*)]\((?!https?:)[^)]*\)", r"\1", text)


setup(
    long_description=read_description(),
    long_description_content_type="text/markdown",
    ext_modules=[
        # The longest builds come first, so that parallel builds end together.
        *(
            create_extension(f"_kernels_{name}", "_kernels", INSTRUCTION_SETS[name])
            for name in select_instruction_sets()
        ),
        *(
            create_extension(f"_native.{source.stem}", f"_native/{source.stem}", [])
            for source in sorted(PACKAGE.glob("_native/*.pyx"))
        ),
    ],
    cmdclass={"build_ext": BuildKernels},
    options={"bdist_wheel": {"py_limited_api": "cp311"}} if LIMITED_API else {},
)
