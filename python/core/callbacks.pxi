@cython.final
@cython.internal
cdef class Callbacks:
    """A worker's calls of the user's functions, which run one at a time and in order."""

    cdef object due
    cdef list coroutines  # that they have returned, until an event loop makes tasks of them
    cdef bint running

    def __cinit__(self):
        self.due = deque()
        self.coroutines = []

    cdef int add(self, callback, tuple arguments) except -1:
        self.due.append((callback, arguments))
        return 0

    cdef int run(self, Engine engine) except -1:
        """An exception leaves the rest due."""
        if self.running:
            return 0
        self.running = True
        try:
            while self.due:
                callback, arguments = self.due.popleft()
                result = callback(*arguments)
                if type(result) is CoroutineType:
                    self.hold(engine, result)
        finally:
            self.running = False
        return 0

    cdef int hold(self, Engine engine, coroutine) except -1:
        if engine.driver is not None:
            self.coroutines.append(coroutine)
            return engine.driver.poll_from_any_thread()
        coroutine.close()
        if engine.handle != NULL:
            raise InvalidArgument(f"{coroutine.__qualname__} is a coroutine, but no event loop drives this worker")
        return 0

    cdef list take_coroutines(self):
        coroutines, self.coroutines = self.coroutines, []
        return coroutines

    cdef inline bint any_due(self) except -1:
        return len(self.coroutines) != 0 or (len(self.due) != 0 and not self.running)

    cdef int drop(self) except -1:
        self.due.clear()
        for coroutine in self.take_coroutines() or ():
            coroutine.close()
        return 0
