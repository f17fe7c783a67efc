# A blocking wait goes in parts, so that Python's signal handlers run even if the signal has not interrupted its sleep.

cdef enum:
    LONGEST_PART = 100_000_000  # nanoseconds


cdef inline int64_t deadline_after(weft_duration limit) noexcept:
    return WEFT_FOREVER if limit == WEFT_FOREVER else now() + limit


cdef inline weft_duration next_part(int64_t deadline) noexcept:
    return LONGEST_PART if deadline == WEFT_FOREVER else max(0, min(deadline - now(), <int64_t>LONGEST_PART))
