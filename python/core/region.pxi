@cython.final
@cython.no_gc
cdef class Region:
    """Memory that peers may reach with its key, until it is closed or dropped. It has the buffer protocol.

    A view of it keeps it from being dropped. After close(), the views that exist stay valid.
    """

    cdef weft_region* handle
    cdef weft_piece memory
    cdef Pin exposed  # the object that it exposes, or the region that it was granted from
    cdef bint readonly, is_open
    cdef Py_ssize_t views

    def __init__(self):
        raise TypeError("a Region comes from expose(), allocate() or grant()")

    def __dealloc__(self):
        weft_region_close(self.handle)

    def __repr__(self):
        return f"<weft.Region of {self.memory.size} bytes{'' if self.is_open else ', closed'}>"

    def __len__(self):
        return self.memory.size

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()

    def __getbuffer__(self, Py_buffer* view, int flags):
        self.live()
        PyBuffer_FillInfo(view, self, self.memory.data if self.memory.data != NULL else <void*>"", self.memory.size,
                          self.readonly, flags)
        self.views += 1

    def __releasebuffer__(self, Py_buffer* view):
        self.views -= 1
        self.free_if_unused()

    @property
    def key(self):
        """The RemoteKey, for the peers that may reach it."""
        cdef weft_key key
        check(weft_region_key(self.live(), &key))
        return _values.RemoteKey(key.opaque[:sizeof(weft_key)])

    @property
    def closed(self):
        """Whether close() has been called."""
        return not self.is_open

    def bytes(self):
        """The memory itself, as a memoryview."""
        return memoryview(self)

    def array(self, dtype="uint8", shape=-1, offset=0):
        """The memory itself from `offset` on, as a NumPy array. With no `shape` it has one axis, and takes the rest."""
        import numpy
        sizes = numpy.atleast_1d(shape)
        # NumPy keeps the object that it is given, not that object's buffer, so only a memoryview pins the region.
        flat = numpy.frombuffer(memoryview(self), dtype, -1 if -1 in sizes else int(sizes.prod()), offset)
        return flat.reshape(shape)

    def grant(self, Peer peer, offset, size, access=None):
        """A region with a key of its own for `size` bytes at `offset`, which only `peer` may use; with None, anyone.

        Closing it, or this one, revokes that key. Peers never map it. By default it allows what this one does.
        """
        cdef uint64_t start = number_of(offset, "offset"), length = number_of(size, "size")
        cdef weft_access rights = choice_of(access, ACCESSES, "access")
        cdef Region part = make_region(pin(self, False))
        return part.opened(weft_region_grant(self.live(), NO_PEER if peer is None else peer.live(), start, length,
                                             rights, &part.handle))

    def close(self):
        """Revokes its key and those of its grants. The memory is let go once no view of it is left."""
        if self.is_open:
            self.is_open = False
            weft_region_revoke(self.handle)
            self.free_if_unused()

    cdef weft_region* live(self) except NULL:
        if not self.is_open:
            raise InvalidArgument("this region is closed")
        return self.handle

    cdef Region opened(self, weft_status status):
        check(status)
        self.memory = weft_region_bytes(self.handle)
        self.is_open = True
        return self

    cdef void free_if_unused(self) noexcept:
        if not self.is_open and self.views == 0:
            weft_region_close(self.handle)
            self.handle = NULL
            self.exposed = None


cdef Region make_region(Pin exposed):
    cdef Region region = Region.__new__(Region)
    region.exposed = exposed
    region.readonly = exposed is not None and exposed.readonly
    return region


cdef Pin pin_to_expose(memory, weft_access access):
    """Memory that peers only read need not be writable."""
    return pin(memory, access != WEFT_ACCESS_READ)
