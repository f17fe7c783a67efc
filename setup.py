"""For pip: has CMake build the package's extension. CMAKE_ARGS passes further options to it."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from setuptools import Extension, setup  # type: ignore[import]
from setuptools.command.build_ext import build_ext  # type: ignore[import]

SOURCE = Path(__file__).resolve().parent


class BuildWithCMake(build_ext):  # type: ignore[misc]
    def build_extension(self, extension: Extension) -> None:
        build = Path(self.build_temp).resolve()
        # With --fresh, nothing is remembered of another environment's Python.
        subprocess.run(["cmake", "--fresh", "-S", str(SOURCE), "-B", str(build), "-DWEFT_PYTHON_ONLY=ON",
                        "-DBUILD_TESTING=OFF", f"-DPython_EXECUTABLE={sys.executable}",
                        *shlex.split(os.environ.get("CMAKE_ARGS", ""))], check=True)
        jobs = os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or str(len(os.sched_getaffinity(0)))
        subprocess.run(["cmake", "--build", str(build), "--target", "weft_python", "-j", jobs], check=True)
        target = Path(self.get_ext_fullpath(extension.name))
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(build / "lib/python/weft" / target.name, target)


setup(version=re.findall(r"project\(weft VERSION (\S+)", (SOURCE / "CMakeLists.txt").read_text())[0],
      ext_modules=[Extension("weft._core", [])], cmdclass={"build_ext": BuildWithCMake})
