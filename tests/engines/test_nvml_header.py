"""Our declarations of NVML against NVIDIA's header, which comes from its package on PyPI."""

import subprocess
import sys

from support.stand_in_gpus import StandInGpus


def test_a_library_built_on_nvidias_header_is_read_alike(root, build, tmp_path):
    install = ["install", "--quiet", "--no-deps", "--target", tmp_path / "package", "nvidia-nvml-dev==13.5.79"]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    (header,) = tmp_path.glob("package/**/nvml.h")
    flags = ["-Werror", "-shared", "-fPIC", "-DWITH_NVML_HEADER", f"-I{header.parent}"]
    subprocess.run(["cc", *flags, root / "tests/support/lib_nvml.c", "-o", tmp_path / "libnvidia-ml.so.1"], check=True)

    gpus = StandInGpus(build, tmp_path / "gpus")
    gpus.add("H100", total_mib=81559, reserved_mib=470, used_mib=1000)
    env = {"LD_LIBRARY_PATH": str(tmp_path), "STAND_IN_NVML": str(gpus.folder)}
    assert subprocess.check_output([build / "program_list_gpus"], env=env, text=True) == "H100|81089|1000|81559|9.0\n"
