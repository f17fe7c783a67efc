# All in nanoseconds.
cdef enum:
    TURN = 500_000  # tasks whose requests finish at once may keep the loop waiting for this long
    ANSWER_TIME = 50_000  # for which an await looks for its answer before it suspends
    AWAKE_TIME = 200_000  # for which the loop keeps looking after an event, as a blocking wait spins
    COPYING_TIME = 2_000  # a call of progress that takes longer has copied bulk data
    BULK_TIME = 20_000  # for which a poll then looks for more, since a turn of the loop would stall the peer
    OVERDUE = 1_000_000  # for a poll that was scheduled


@cython.final
@cython.internal
cdef class Driver:
    """Drives one worker from one event loop, which sleeps on the worker's descriptor. It does not keep it alive.

    While the worker is open, either a poll is scheduled, or the descriptor will become readable on the next event.
    """

    cdef object loop, worker, context
    cdef int descriptors[2]  # copies, so that their numbers stay taken until the loop has been told
    cdef int descriptor_count
    cdef set tasks  # of handlers that are coroutines
    cdef object next_poll, spare_poll  # their handles, while they are scheduled
    cdef int process
    cdef int64_t scheduled_at, polled_at, active_at
    cdef int tasks_due  # that the last poll has woken, and that have not run yet
    cdef Patience of_awaits, of_loop
    cdef bint runs_weft  # this is a poll or an await, and not a call that blocks
    cdef bint poll_requested  # by another thread
    cdef bint stays_awake  # though the last poll has found nothing

    def __cinit__(self, Worker worker not None, loop):
        self.tasks = set()
        self.loop = loop
        self.worker = ref(worker)
        self.context = copy_context()
        self.process = os.getpid()
        for descriptor, reader in ((worker.fileno(), self.on_readable), (log_signal, _emit_log)):
            copy = os.dup(descriptor)
            self.descriptors[self.descriptor_count] = copy
            self.descriptor_count += 1
            loop.add_reader(copy, reader)
        self.schedule()

    def __dealloc__(self):
        self.abandon()

    cdef int stop(self) except -1:
        """From any thread."""
        if self.process != os.getpid():
            return self.abandon()
        self.worker = None
        if self.loop.is_running():  # even its own thread must wake it, if this is a signal's handler
            return self.call_from_any_thread(self.remove_readers)
        self.remove_readers()
        return 0

    cdef int give_way(self) except -1:
        """To another loop, while this one is paused. If it runs again, its tasks need a driver again."""
        self.call_from_any_thread(partial(_rejoin, self.worker))
        return self.stop()

    def remove_readers(self):
        cdef int descriptor
        while self.descriptor_count != 0:
            self.descriptor_count -= 1
            descriptor = self.descriptors[self.descriptor_count]
            if not self.loop.is_closed():
                self.loop.remove_reader(descriptor)
            close_descriptor(descriptor)

    cdef int abandon(self) except -1:
        """Without telling the loop: it has gone, or this is a forked child, which shares its epoll set."""
        self.worker = None
        while self.descriptor_count != 0:
            self.descriptor_count -= 1
            close_descriptor(self.descriptors[self.descriptor_count])
        return 0

    cdef int call_from_any_thread(self, function) except -1:
        try:
            self.loop.call_soon_threadsafe(function)
        except RuntimeError:  # the loop is closed
            self.remove_readers()
        return 0

    # ---- Polling

    cdef int schedule(self) except -1:
        """Only while the loop runs, and in its thread."""
        cdef int64_t moment = now()
        if self.next_poll is None:
            self.active_at = moment
            self.poll_soon()
        elif moment - self.scheduled_at > OVERDUE:  # the loop is busy, or has lost the poll to a Ctrl-C
            self.cancel_spare()
            self.scheduled_at = moment
            self.spare_poll = self.loop.call_soon(self.poll, context=self.context)
        return 0

    cdef int cancel_spare(self) except -1:
        if self.spare_poll is not None:
            self.spare_poll.cancel()
            self.spare_poll = None
        return 0

    cdef int poll_soon(self) except -1:
        self.scheduled_at = now()
        self.next_poll = self.loop.call_soon(self.poll, context=self.context)
        return 0

    cdef inline int work_posted(self) except -1:
        """What is posted from elsewhere is left to the keeper, or makes the descriptor readable."""
        if self.next_poll is None and self.loop is _get_running_loop():
            self.schedule()
        return 0

    def on_readable(self):
        """It is no sign of activity: the descriptor is readable from each poll until prepare_to_sleep()."""
        self.poll_requested = False
        self.context.run(self.poll) if self.next_poll is None else self.schedule()

    def poll(self):
        cdef Worker worker = self.worker() if self.worker is not None else None
        if worker is None:
            return
        self.next_poll = None
        self.cancel_spare()
        self.tasks_due = 0
        self.polled_at = now()
        cdef bint active = True  # also if a handler raises
        try:
            self.runs_weft = True
            try:
                events = worker.engine.progress(BULK_TIME)
            finally:
                self.runs_weft = False
            active = self.run_callbacks(worker.engine) or events != 0
        finally:
            if self.worker is not None:
                self.poll_again_or_sleep(worker, active)

    cdef int poll_again_or_sleep(self, Worker worker, bint active) except -1:
        if not active and self.next_poll is None and self.is_time_to_sleep():
            if worker.prepare_to_sleep():
                return 0
            active = True
        if active:
            if self.stays_awake:
                has_paid(&self.of_loop)
            self.stays_awake = False
            self.active_at = now()
        return self.poll_soon() if self.next_poll is None else 0  # a handler may have scheduled one

    cdef bint run_callbacks(self, Engine engine) except -1:
        """Returns whether there were any."""
        if not engine.callbacks.any_due():
            return False
        engine.callbacks.run(engine)
        for coroutine in engine.callbacks.take_coroutines():
            task = self.loop.create_task(coroutine)
            self.tasks.add(task)
            task.add_done_callback(self.tasks.discard)
        return True

    cdef int callbacks_added(self, Engine engine) except -1:
        """A call that blocks the loop's own thread must run them, since it may be waiting for what they do."""
        if self.loop is not _get_running_loop():
            return self.poll_from_any_thread()
        if not self.runs_weft:
            engine.callbacks.run(engine)
        return self.schedule()

    cdef int poll_from_any_thread(self) except -1:
        if not self.poll_requested:
            self.poll_requested = True
            self.call_from_any_thread(self.on_readable)
        return 0

    cdef bint is_time_to_sleep(self) noexcept:
        """After a poll that has found nothing."""
        if self.polled_at - self.active_at < AWAKE_TIME:
            self.stays_awake = self.stays_awake or has_patience(&self.of_loop)
        elif self.stays_awake:
            was_wasted(&self.of_loop)
            self.stays_awake = False
        return not self.stays_awake

    # ---- Tasks

    cdef bint finishes_within_turn(self, Worker worker, Request request) except -1:
        """Whether an await may go on without suspending. A turn of the loop costs several small messages' time."""
        cdef int64_t start = now()
        if start - self.polled_at > TURN:
            return False
        self.active_at = start
        if request.is_done():
            return True
        if self.tasks_due > 0 or not has_patience(&self.of_awaits):
            return False
        self.runs_weft = True
        try:
            while worker.engine.handle != NULL and worker.engine.look() == 0 and not request.is_done():
                if now() - start > ANSWER_TIME:
                    was_wasted(&self.of_awaits)
                    return False
        except Exception as error:  # it is not this task's
            self.loop.call_exception_handler({"message": "Exception in a Weft handler", "exception": error})
        finally:
            self.runs_weft = False
        if request.is_done():
            has_paid(&self.of_awaits)
        return request.is_done()

    cdef int resolve(self, future) except -1:
        """From any thread."""
        if self.loop is not _get_running_loop():
            return self.call_from_any_thread(partial(_set_unless_cancelled, future))
        self.tasks_due += not future.done()
        _set_unless_cancelled(future)
        return 0

    cdef inline void task_resumed(self) noexcept:
        self.tasks_due -= 1


def _rejoin(reference):
    cdef Worker worker = reference()
    if worker is not None and worker.engine.handle != NULL:
        worker.engine.join_running_loop()


def _set_unless_cancelled(future):
    if not future.done():
        future.set_result(None)
