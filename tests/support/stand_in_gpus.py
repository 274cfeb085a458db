"""GPUs for a machine that has none: lib_nvml.c, loaded in place of the driver's library."""

H100 = "NVIDIA H100 80GB HBM3"


class StandInGpus:
    """Add GPUs, then run a command with `env`. GPU N is the file `folder`/N; see lib_nvml.c."""

    def __init__(self, build, folder):
        self.folder = folder
        self.count = 0
        folder.mkdir(exist_ok=True)
        (folder / "libnvidia-ml.so.1").symlink_to(build / "lib_nvml.so")
        self.env = {"LD_LIBRARY_PATH": str(folder), "STAND_IN_NVML": str(folder), "CUDA_VISIBLE_DEVICES": None}

    def add(self, name=H100, *, total_mib=81559, reserved_mib=470, used_mib=0, uuid=None):
        self.add_line(f"{total_mib} {reserved_mib} {used_mib} {uuid or f'GPU-{self.count:08}'} {name}")
        return self

    def add_line(self, line):
        (self.folder / str(self.count)).write_text(line + "\n")
        self.count += 1
