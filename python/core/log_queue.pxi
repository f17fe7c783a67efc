# Carries log lines from any thread to Python. Weft logs while it holds a worker's lock, for which a thread that has the
# interpreter's may be waiting. So lines are queued without either, and are logged by whoever next drives a worker.

cdef struct LogLine:
    LogLine* older
    weft_log_level level
    char text[1]  # as long as it needs to be

cdef extern from * nogil:
    enum:
        RELAXED "__ATOMIC_RELAXED"
        ACQ_REL "__ATOMIC_ACQ_REL"
    LogLine* load_line "__atomic_load_n"(LogLine**, int)
    LogLine* exchange_line "__atomic_exchange_n"(LogLine**, LogLine*, int)
    bint replace_line "__atomic_compare_exchange_n"(LogLine**, LogLine**, LogLine*, bint, int, int)

cdef extern from "sys/eventfd.h" nogil:
    int eventfd_write(int, uint64_t)
    int eventfd_read(int, uint64_t*)

cdef enum:
    MOST_LINES = 100_000

cdef LogLine* newest_line = NULL
cdef size_t lines_queued = 0  # since the queue was last empty. Only queue_line() touches it
cdef int log_signal = -1  # an eventfd, for event loops. It is raised after a line is queued, and cleared before taking


cdef void queue_line(void* context, weft_log_level level, const char* text) noexcept nogil:
    """Weft makes one call at a time."""
    global lines_queued
    lines_queued = lines_queued + 1 if load_line(&newest_line, RELAXED) != NULL else 1
    if lines_queued > MOST_LINES:
        return
    if lines_queued == MOST_LINES:
        level, text = 0, "log lines are being dropped, since the program has not called Weft for too long"
    cdef LogLine* line = <LogLine*>malloc(sizeof(LogLine) + strlen(text))
    if line == NULL:
        return
    line.older = NULL
    line.level = level
    memcpy(line.text, text, strlen(text) + 1)
    while not replace_line(&newest_line, &line.older, line, False, ACQ_REL, RELAXED):
        pass
    eventfd_write(log_signal, 1)


cdef list take_lines():
    """The oldest comes last."""
    cdef uint64_t count = 0
    eventfd_read(log_signal, &count)
    cdef LogLine* line = exchange_line(&newest_line, NULL, ACQ_REL)
    cdef LogLine* taken
    lines = []
    while line != NULL:
        taken, line = line, line.older
        lines.append((taken.level, text_of(taken.text)))
        free(taken)
    return lines


def _emit_log():
    for level, text in reversed(take_lines()):
        _log.emit(level, text)


cdef inline int flush_log() except -1:
    if load_line(&newest_line, RELAXED) != NULL:
        _emit_log()
    return 0


cdef int start_log() except -1:
    """In a forked child it leaves the parent's lines, and its signal, to the parent."""
    global log_signal
    if log_signal != -1:
        os.close(log_signal)
    log_signal = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
    take_lines()
    return check(weft_on_log(queue_line, NULL, NULL))


cdef int stop_log() except -1:
    weft_on_log(NULL, NULL, NULL)
    return flush_log()
