# Holding the memory of Python's objects in place.

@cython.final
@cython.internal
@cython.no_gc
@cython.freelist(64)
cdef class Pin:
    """Memory that stays where it is for as long as this lives. Its own buffer is that memory as bytes."""

    cdef void* data
    cdef size_t size
    cdef bint readonly
    # It is held by one of these three.
    cdef Py_buffer view
    cdef object owner
    cdef bint allocated

    def __dealloc__(self):
        PyBuffer_Release(&self.view)
        if self.allocated:
            weft_free(self.data)

    def __getbuffer__(self, Py_buffer* view, int flags):
        PyBuffer_FillInfo(view, self, self.data if self.data != NULL else <void*>"", self.size, self.readonly, flags)

    cdef weft_piece piece(self) noexcept:
        return weft_piece(self.data, self.size if self.data != NULL else 0)

    cdef int hold_buffer(self, source) except -1:
        try:
            PyObject_GetBuffer(source, &self.view, PyBUF_FULL_RO)
        except ValueError as error:
            # NumPy has no format for some plain types, such as datetime64.
            if getattr(getattr(source, "dtype", None), "hasobject", True):
                raise InvalidArgument(f"this {type(source).__name__} gives no buffer: {error}") from None
            PyObject_GetBuffer(source, &self.view, PyBUF_INDIRECT)
        if holds_objects(self.view.format):
            raise InvalidArgument(f"this {type(source).__name__} holds Python objects, not data; use send_pickle()")
        if not PyBuffer_IsContiguous(&self.view, b"C"):
            raise not_contiguous(source)
        self.data = self.view.buf
        self.size = self.view.len
        self.readonly = self.view.readonly
        return 0


cdef bint holds_objects(const char* format) except -1:
    # The names of a structure's fields stand between colons.
    return format != NULL and strchr(format, b"O") != NULL and b"O" in b"".join((<bytes>format).split(b":")[::2])


cdef object not_contiguous(source):
    return InvalidArgument(f"this {type(source).__name__} is not contiguous in C order, so it cannot be used in place; "
                           "make a copy that is, with numpy.ascontiguousarray() or a tensor's contiguous()")


cdef Pin pin(source, bint writable):
    cdef Pin held = Pin.__new__(Pin)
    if PyObject_CheckBuffer(source):
        held.hold_buffer(source)
    elif hasattr(source, "__dlpack__"):
        hold_tensor(held, source)
    else:
        remedy = "encode() it" if isinstance(source, str) else "send_pickle() takes any object"
        raise TypeError(f"this {type(source).__name__} has neither the buffer protocol nor DLPack"
                        + ("" if writable else f"; {remedy}"))
    if writable and held.readonly:
        raise InvalidArgument(f"this {type(source).__name__} is read-only, and Weft must write to it; "
                              "use a bytearray or a writable array")
    return held


cdef list pin_each(sources, bint writable):
    if PyObject_CheckBuffer(sources):
        raise TypeError(f"a list of buffers is needed, not one {type(sources).__name__}")
    return [pin(source, writable) for source in sources]


cdef Pin scratch(size_t size):
    """Fresh memory, for the C API's lists."""
    return pin(bytearray(size), True)


cdef size_t total_size(list pins) noexcept:
    cdef size_t size = 0
    for each in pins:
        size += (<Pin>each).size
    return size
