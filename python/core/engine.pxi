cdef extern from *:
    """
    static __thread int weft_calls_in_progress;
    """
    int calls_in_progress "weft_calls_in_progress"  # of this thread, that may run Python code

cdef int destructions = 0  # that are under way, in any thread


@cython.final
@cython.internal
@cython.no_gc_clear  # __dealloc__ needs the driver
cdef class Engine:
    """The life of a worker: which threads are inside it, which loop drives it, and when it can be destroyed.

    Closing takes `handle` away at once. The last thread to leave then destroys `undestroyed`.
    """

    cdef weft_worker* handle
    cdef weft_worker* undestroyed
    cdef int inside  # calls that drive or destroy it
    cdef bint woken, inherited
    cdef Driver driver
    cdef Orphans orphans
    cdef Callbacks callbacks
    cdef uint64_t receives  # that have been posted
    cdef dict raised  # by thread: the first exception of a callback, for the call that drives
    cdef object worker  # a weak reference to its only owner

    def __cinit__(self, worker):
        self.worker = worker
        self.raised = {}
        self.orphans = Orphans()
        self.callbacks = Callbacks()

    def __dealloc__(self):
        try:
            self.begin_closing()
        except AttributeError:  # the collector has cleared the driver or its loop, so there is nobody to tell
            pass
        finally:
            self.destroy_if_unused()

    cdef inline weft_worker* live(self) except NULL:
        if self.handle != NULL:
            return self.handle
        if self.inherited:
            raise Unsupported("this worker belongs to the parent process; make a new one after fork()")
        stop_if_exiting()
        raise InvalidArgument("this worker is closed")

    # ---- Driving

    cdef inline void enter(self) noexcept:
        global calls_in_progress
        self.inside += 1
        calls_in_progress += 1

    cdef int leave(self, weft_status status) except -1:
        """Raises what a callback has raised, or else the call's own failure."""
        global calls_in_progress
        self.inside -= 1
        calls_in_progress -= 1
        error = None if status == WEFT_OK else error_of(status, text_of(weft_last_error()))
        if self.raised:
            error = self.raised.pop(PyThread_get_thread_ident(), error)
        if self.handle == NULL:
            self.destroy_if_unused()
        flush_log()
        if error is not None:
            raise error
        if self.callbacks.due and (self.driver is None or not self.driver.loop.is_running()):
            self.callbacks.run(self)  # a loop has stopped before it came to them
        return 0

    cdef Py_ssize_t look(self) except -1:
        """One call of progress, which keeps the interpreter's lock. Returns the number of events."""
        cdef weft_worker* handle = self.live()
        cdef size_t events = 0
        self.enter()
        self.leave(weft_worker_progress(handle, &events))
        return events

    cdef Py_ssize_t progress(self, weft_duration patience) except -1:
        """The same without the lock. Until there is an event, it goes on for `patience` after each bulk copy."""
        cdef weft_worker* handle = self.live()
        cdef weft_status status
        cdef size_t events = 0
        cdef int64_t start, before, after, until
        self.enter()
        with nogil:
            start = after = until = now()
            while True:
                status = weft_worker_progress(handle, &events)
                before, after = after, now()
                if after - before > COPYING_TIME:
                    until = min(after + patience, start + TURN)
                if status != WEFT_OK or events != 0 or after >= until:
                    break
        self.leave(status)
        return events

    cdef bint take_wake(self) noexcept:
        """Any wait uses up Weft's own flag, even one that wake() is not meant to end."""
        woken, self.woken = self.woken, False
        return woken

    # ---- Callbacks

    cdef object call(self, callback, tuple arguments):
        """From inside Weft. While a loop drives the worker, the callback is the loop's, whichever thread has met it."""
        cdef Driver driver = self.driver
        try:
            self.callbacks.add(callback, arguments)
            if driver is None or not driver.loop.is_running():
                self.callbacks.run(self)
            else:
                driver.callbacks_added(self)
        except BaseException as error:
            self.keep(error)

    cdef object keep(self, error):
        """No exception can pass through Weft, so it is kept for leave()."""
        if self.raised.setdefault(PyThread_get_thread_ident(), error) is not error:
            _log.logger.error("a further callback has failed", exc_info=error)
        if self.undestroyed != NULL:
            weft_worker_wake(self.undestroyed)

    # ---- The event loop

    cdef inline int work_posted(self) except -1:
        return 0 if self.driver is None else self.driver.work_posted()

    cdef inline int recognise(self, Worker worker) except -1:
        """The collector clears weak references to garbage that the finalizer of an async generator still uses."""
        cdef Driver former = self.driver
        if self.worker() is None:
            self.worker = ref(worker)
            self.driver = None
            enrol(worker)
            if former is not None:
                former.stop()
        return 0

    cdef Driver driver_for(self, loop):
        cdef Driver former = self.driver
        if former is not None:
            if former.loop is loop:
                return former
            if former.loop.is_running():
                raise RuntimeError("this worker is bound to a different event loop, which is still running")
            self.driver = None
            former.give_way()
        if self.inside != 0 and calls_in_progress != 0:
            raise InvalidArgument("an event loop inside a handler or a callback would block the worker")
        cdef Driver driver = Driver(self.worker(), loop)
        self.driver = driver
        if self.handle == NULL:  # another thread has closed it meanwhile
            self.begin_closing()
        return driver

    cdef int join_running_loop(self) except -1:
        """So that callbacks run there even if no task awaits anything."""
        loop = _get_running_loop()
        if loop is not None and (self.driver is None or not self.driver.loop.is_running()):
            self.driver_for(loop)
        return 0

    # ---- Closing

    cdef int begin_closing(self) except -1:
        self.handle = NULL
        cdef Driver driver = self.driver
        self.driver = None
        if driver is not None:
            driver.stop()
        return self.callbacks.drop()

    cdef int finish_closing(self, int64_t deadline=WEFT_FOREVER) except -1:
        """At the deadline it gives up on other threads that are still inside."""
        self.destroy_if_unused()
        while self.inside != 0 and now() < deadline:
            if self.undestroyed != NULL:
                weft_worker_wake(self.undestroyed)
            if calls_in_progress != 0:  # this is a callback, and may be what the others wait for
                break
            time.sleep(0.001)
        return flush_log()

    cdef void destroy_if_unused(self) noexcept:
        global calls_in_progress, destructions
        cdef weft_worker* handle = self.undestroyed
        if handle == NULL or self.inside != 0:
            return
        self.undestroyed = NULL
        destructions += 1
        self.enter()
        with nogil:
            weft_worker_close(handle)
        self.inside -= 1
        calls_in_progress -= 1
        destructions -= 1

    cdef int disown(self) except -1:
        """In a forked child, where the threads that were inside do not exist."""
        self.inherited = self.handle != NULL
        self.handle = self.undestroyed = NULL
        self.inside = 0
        if self.driver is not None:
            self.driver.abandon()
            self.driver = None
        return 0
