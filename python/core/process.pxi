# What becomes of the workers when the process forks or exits.

cdef object workers = WeakSet()
cdef object exiting_thread = None
cdef bint child_closes_workers = False


cdef int enrol(Worker worker) except -1:
    global child_closes_workers
    stop_if_exiting()
    workers.add(worker)
    # A forked child of multiprocessing runs no atexit functions.
    multiprocessing = sys.modules.get("multiprocessing")
    if not child_closes_workers and multiprocessing is not None and multiprocessing.parent_process() is not None:
        from multiprocessing.util import Finalize
        Finalize(None, _end_child, exitpriority=0)
        child_closes_workers = True
    return 0


cdef int stop_if_exiting() except -1:
    """A daemon thread must not be inside Weft when the interpreter ends it. SystemExit ends it without a word."""
    if exiting_thread is not None and exiting_thread != threading.get_ident():
        raise SystemExit
    return 0


def _close_workers():
    global exiting_thread
    exiting_thread = threading.get_ident()
    cdef list remaining = list(workers)
    for worker in remaining:
        (<Worker>worker).engine.begin_closing()
    cdef int64_t deadline = now() + 1_000_000_000  # a daemon thread may be stuck in a handler
    for worker in remaining:
        (<Worker>worker).engine.finish_closing(deadline)
    while destructions != 0:
        time.sleep(0.001)
    stop_log()


class _LastAtExit:
    """Closes the workers after all atexit functions, which may need them, even those that were registered earlier.

    atexit lets go of its functions once it has run them all, while the interpreter is still whole.
    """

    armed = False  # a child of multiprocessing lets go of them without running any

    def arm(self):
        self.armed = True

    def __del__(self):
        if self.armed:
            _close_workers()


def _end_child():
    """multiprocessing waits for the other threads only after this, and they may still need their workers."""
    def others():
        return [thread for thread in threading.enumerate()
                if not thread.daemon and thread not in (threading.current_thread(), threading.main_thread())]

    def close_after_others():
        while others():
            for thread in others():
                thread.join()
        _close_workers()

    threading.Thread(target=close_after_others).start() if others() else _close_workers()


def _after_fork():
    global child_closes_workers, destructions, exiting_thread
    child_closes_workers, destructions, exiting_thread = False, 0, None
    for worker in list(workers):
        (<Worker>worker).engine.disown()
    workers.clear()
    start_log()


start_log()
atexit.register(_LastAtExit().arm)
os.register_at_fork(after_in_child=_after_fork)
