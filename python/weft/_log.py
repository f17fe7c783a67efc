"""Weft's log lines as records of the logger "weft"."""

import logging
import os
import sys

logger = logging.getLogger("weft")
_LEVELS = (logging.WARNING, logging.INFO, logging.DEBUG)  # by weft_log_level


def wanted_level() -> str:
    """The value of the setting `log` that gives the logger all that it would take."""
    if logger.isEnabledFor(logging.DEBUG):
        return "debug"
    return "info" if logger.isEnabledFor(logging.INFO) else "warn"


def emit(level: int, line: str) -> None:
    if logger.hasHandlers():
        logger.log(_LEVELS[level], "%s", line)
    elif sys.stderr and (level != 0 or logger.isEnabledFor(logging.WARNING)):
        # As in a C++ program, so that WEFT_LOG works where nobody has configured logging.
        sys.stderr.write(f"weft[{os.getpid()}]: {'warning: ' if level == 0 else ''}{line}\n")
