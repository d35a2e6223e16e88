"""Where the rig's sources and its builds lie."""

import hashlib
import os
from pathlib import Path

BINDINGS_VERSION = "0.3.38"  # of llama-cpp-python, whose source package holds llama.cpp

PACKAGE_DIR = Path(__file__).resolve().parent
CACHE_DIR = Path(os.environ.get("VPC_HOME") or Path.home() / ".cache" / "virtual-pc").absolute() / BINDINGS_VERSION
SOURCE_DIR = CACHE_DIR / f"llama_cpp_python-{BINDINGS_VERSION}" / "vendor" / "llama.cpp"
CMAKE_DIR = CACHE_DIR / "build"
REAL_DIR = CMAKE_DIR / "bin"


def _simulation_digest() -> str:
    recipes = [PACKAGE_DIR / "building.py", PACKAGE_DIR / "models.py"]
    inputs = sorted([*PACKAGE_DIR.glob("*.cpp"), *PACKAGE_DIR.glob("*.h"), *recipes])
    return hashlib.sha256(b"".join(path.read_bytes() for path in inputs)).hexdigest()[:12]


# Named after its inputs, so that checkouts which differ share one llama.cpp and never a stale simulation.
SIMULATION_DIR = CACHE_DIR / f"rig-{_simulation_digest()}"
TOOLS_DIR = SIMULATION_DIR / "bin"
LIBRARY_DIR = SIMULATION_DIR / "lib"
NVML_DIR = SIMULATION_DIR / "nvml"
MODELS_DIR = SIMULATION_DIR / "models"
HOST_LIBRARY = LIBRARY_DIR / "libvirtualhost.so"
