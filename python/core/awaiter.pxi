@cython.final
@cython.internal
@cython.freelist(16)
cdef class Awaiter:
    """One task's wait for a request: the iterator that `await` runs."""

    cdef Request request
    cdef bint has_waited

    def __iter__(self):
        return self

    def __next__(self):
        cdef Request request = self.request
        cdef Worker worker = request.worker
        cdef Driver driver
        if worker.engine.handle == NULL:
            request.end_with_worker()
        elif not self.has_waited or not request.is_done():
            worker.engine.recognise(worker)
            driver = worker.engine.driver_for(get_running_loop())
            if not driver.finishes_within_turn(worker, request):
                return self.suspend(driver)
        elif worker.engine.driver is not None:
            worker.engine.driver.task_resumed()
        request.as_coroutine = None
        raise StopIteration(request.result())

    cdef object suspend(self, Driver driver):
        """Returns what to yield to the task."""
        cdef Request request = self.request
        self.has_waited = True
        driver.schedule()
        if request.is_done():
            return None  # as asyncio.sleep(0)
        future = driver.loop.create_future()
        request.futures = (request.futures or []) + [(driver, future)]
        request.watch()
        return next(future.__await__(), None)

    def send(self, value):
        return next(self)

    def throw(self, kind, value=None, traceback=None):
        self.close()
        raise kind if isinstance(kind, BaseException) or not isinstance(value, BaseException) else value

    def close(self):
        self.request.as_coroutine = None
        self.request.interrupt()


cdef Awaiter make_awaiter(Request request):
    cdef Awaiter awaiter = Awaiter.__new__(Awaiter)
    awaiter.request = request
    return awaiter
