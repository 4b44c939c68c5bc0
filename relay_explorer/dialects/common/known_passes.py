"""Whether TVM has a pass of some name. It keeps no list, but most have a global function."""

from collections.abc import Container

from relay_explorer.dialects.common.environment import Registries


def is_known(name: str, registries: Registries, others: Container[str]) -> bool:
    """`others` are the dialect's passes that have no such function. A prefix is not checked."""
    stem = name.rpartition(".")[2]
    if name in others or stem in others:
        return True
    made = (each for each in registries.global_functions() if "transform." in each)
    return any(each.endswith(f".{stem}") for each in made)
