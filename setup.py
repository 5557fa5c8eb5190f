"""Builds the C++ library and its bindings with CMake, against the installed PyTorch."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import torch
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).resolve().parent
TRITON_HEADERS = "triton/backends/nvidia/include"  # PyTorch depends on Triton, which has the whole CUDA runtime's


def tool(name: str) -> str | None:
    """This environment's own copy comes first, also when the environment is not activated."""
    return shutil.which(name, path=os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")]))


class CMakeBuild(build_ext):
    def run(self) -> None:
        cmake = tool("cmake")
        if cmake is None:
            raise SystemExit("jitfuse needs CMake to build: pip install cmake")
        torch_root = Path(torch.__file__).parent
        wheel_headers = [*sorted(torch_root.parent.glob("nvidia/*/include")), torch_root.parent / TRITON_HEADERS]
        folder = Path(os.environ.get("JITFUSE_BUILD_DIR") or self.build_temp).resolve()
        package = ROOT / "python" if self.inplace else Path(self.build_lib).resolve()
        options = {
            "CMAKE_BUILD_TYPE": "Release",
            "Python_EXECUTABLE": sys.executable,
            "TORCH_ROOT": torch_root,
            "TORCH_VERSION": ".".join(re.findall(r"\d+", torch.__version__)[:3]),
            "TORCH_CXX11_ABI": int(torch.compiled_with_cxx11_abi()),
            "CUDA_HEADER_HINTS": ";".join(map(str, wheel_headers)),
            "JITFUSE_TESTS": os.environ.get("JITFUSE_BUILD_TESTS", "0"),
        }
        generator = ["-GNinja", f"-DCMAKE_MAKE_PROGRAM={ninja}"] if (ninja := tool("ninja")) else []
        definitions = [f"-D{name}={value}" for name, value in options.items()]
        subprocess.run([cmake, "-S", ROOT, "-B", folder, *generator, *definitions], check=True)
        jobs = os.environ.get("MAX_JOBS") or str(len(os.sched_getaffinity(0)))
        subprocess.run([cmake, "--build", folder, "--parallel", jobs], check=True)
        subprocess.run([cmake, "--install", folder, "--prefix", package / "jitfuse"], check=True)
        if self.inplace:
            self.run_command("egg_info")  # torch.compile finds its backends in that


setup(
    ext_modules=[Extension("jitfuse._C", sources=[])],
    cmdclass={"build_ext": CMakeBuild},
    install_requires=[f"torch=={torch.__version__.split('+')[0]}"],
)
