"""Finds the installed OpenCL drivers without loading any, so that each can be tried on its own."""

import importlib.util
import os
from pathlib import Path


def _embedded() -> list[str]:
    spec = importlib.util.find_spec("pyopencl")
    libraries = Path(spec.origin).parent / ".libs" if spec and spec.origin else Path()
    return [str(libraries / icd.read_text().strip()) for icd in libraries.glob("pocl.icd")]


def installed_libraries() -> list[str]:
    """The library of every driver that the ICD loader would find."""
    vendors = Path(
        os.environ.get("OCL_ICD_VENDORS") or os.environ.get("OPENCL_VENDOR_PATH", "/etc/OpenCL/vendors")
    )
    if vendors.is_dir() or vendors.suffix == ".icd":
        files = sorted(vendors.glob("*.icd")) if vendors.is_dir() else [vendors]
        found = [icd.read_text(errors="replace").strip() for icd in files if icd.is_file()]
    else:
        found = [str(vendors)] if ".so" in vendors.suffixes else []
    found += os.environ.get("OCL_ICD_FILENAMES", "").split(os.pathsep)
    return [library for library in dict.fromkeys(found + _embedded()) if library]


def load_only(library: str) -> None:
    """Make the loader see one driver. Call this before anything uses OpenCL."""
    os.environ["OCL_ICD_VENDORS"] = library
    os.environ.pop("OCL_ICD_FILENAMES", None)
