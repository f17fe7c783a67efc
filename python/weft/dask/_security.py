"""Dask's demand for encryption in Weft's terms, and the advice that goes with a refusal."""

import os

HOW_TO_ADMIT = ("set WEFT_SECRET to the same long random text for the scheduler, every worker and every client; or set "
                "WEFT_OPEN=yes for the scheduler and the workers, which lets anyone who can reach them run code")
HOW_TO_AGREE = ("the scheduler, every worker and every client need the same WEFT_SECRET, and must agree on "
                "WEFT_ENCRYPT or Dask's require_encryption")


def encrypt_option(require_encryption: bool | None) -> bool | None:
    """For a worker. The secret stands in for Dask's certificates: without one, anyone could be the other end."""
    if not require_encryption:
        return None
    if not (os.environ.get("WEFT_SECRET") or os.environ.get("WEFT_SECRET_FILE", "").strip()):
        raise RuntimeError("Dask's configuration requires encryption, for which weft:// uses a secret and not "
                           "certificates: set WEFT_SECRET to the same long random text for the scheduler, every worker "
                           "and every client")
    return True
