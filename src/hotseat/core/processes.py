"""Whether a process that was once seen is still the one with that id."""

import psutil


def birth(pid: int) -> int:
    """Tells a process from a later one with its id. On Linux, both times move with the clock."""
    started = psutil.Process(pid).create_time()
    return max(round(started - (psutil.boot_time() if psutil.LINUX else 0)), 0)


def has_died(pid: int, born: int, *, drift: int) -> bool:
    """Births within `drift` seconds are one. A process that may not be looked at has not died."""
    try:
        return (
            psutil.Process(pid).status() == psutil.STATUS_ZOMBIE or abs(birth(pid) - born) > drift
        )
    except psutil.Error as error:
        return isinstance(error, psutil.NoSuchProcess)
