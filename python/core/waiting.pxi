# A blocking wait goes in parts, so that Python's signal handlers run even if the signal has not interrupted its sleep.

cdef enum:
    LONGEST_PART = 100_000_000  # nanoseconds

cdef struct Wait:
    int64_t deadline


cdef inline Wait begin_wait(weft_duration limit) noexcept:
    return Wait(WEFT_FOREVER if limit == WEFT_FOREVER else now() + limit)


cdef inline weft_duration next_part(Wait* wait) noexcept:
    return LONGEST_PART if wait.deadline == WEFT_FOREVER else max(0, min(wait.deadline - now(), <int64_t>LONGEST_PART))


cdef inline bint is_over(Wait* wait) noexcept:
    return now() >= wait.deadline
