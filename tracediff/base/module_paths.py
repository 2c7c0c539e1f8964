"""Module paths: the types of the modules around a kernel, outermost first, joined with `/`."""


def parent_of(path: str) -> str:
    return path.rpartition("/")[0]


def type_of(path: str) -> str:
    return path.rpartition("/")[2]


def is_within(path: str, outer: str) -> bool:
    """True of `outer` itself too."""
    return f"{path}/".startswith(f"{outer}/")
