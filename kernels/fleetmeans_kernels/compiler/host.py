"""This CPU as LLVM sees it, for a process that has no library to ask through."""

from llvmlite import binding


def features_by_llvm() -> set[str]:
    """Return the features of this x86 CPU that can be used."""
    return {name for name, is_usable in binding.get_host_cpu_features().items() if is_usable}
