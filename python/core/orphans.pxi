# Operations that run on after their Request has been dropped, and whose memory must therefore stay.

@cython.final
@cython.internal
@cython.no_gc
cdef class Orphan:
    """The pins of one, and a group that waits for it. A callback of its own would hide its failure from flush()."""

    cdef weft_request* group
    cdef object pins
    cdef set siblings

    cdef void end(self) noexcept:
        cdef weft_request* group = self.group
        self.group = NULL
        weft_request_release(group)
        self.siblings.discard(self)
        self.pins = None


@cython.final
@cython.internal
@cython.no_gc
cdef class Orphans:
    """Those of one worker. Each ends when the worker is next driven or, since that may be never, as others come."""

    cdef set running
    cdef Py_ssize_t survivors  # of the last sweep

    def __cinit__(self):
        self.running = set()

    cdef int adopt(self, weft_worker* worker, weft_request* request, pins) except -1:
        """The caller still holds the request."""
        cdef Orphan orphan = Orphan.__new__(Orphan)
        orphan.pins = pins
        orphan.siblings = self.running
        check(weft_worker_any_of(worker, &request, 1, &orphan.group))
        Py_INCREF(orphan)
        check(weft_request_then(orphan.group, ignore_outcome, <void*>orphan, on_orphan_dropped))
        self.running.add(orphan)
        return 0

    cdef int sweep(self) except -1:
        """Only once their number has doubled, so that each pays a constant share."""
        self.survivors = min(self.survivors, len(self.running))
        if len(self.running) > 2 * self.survivors:
            for orphan in list(self.running):
                if weft_request_done((<Orphan>orphan).group):
                    (<Orphan>orphan).end()
            self.survivors = len(self.running)
        return 0


cdef void ignore_outcome(void* context, const weft_outcome* outcome) noexcept nogil:
    pass


cdef void on_orphan_dropped(void* context) noexcept with gil:
    cdef Orphan orphan = <Orphan>context
    Py_DECREF(orphan)
    orphan.end()
