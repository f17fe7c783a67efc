@cython.final
cdef class Message:
    """An active message that has arrived. It stays valid after its handler has returned."""

    cdef readonly bytes header
    """Always whole."""
    cdef bytes copied  # the payload, unless it is large
    cdef Outcome info
    cdef Claim unclaimed

    def __init__(self):
        raise TypeError("a Message is given to a handler")

    def __repr__(self):
        return f"<weft.Message handler={self.handler} size={self.size} peer={self.peer!r}>"

    @property
    def peer(self):
        """Its sender."""
        return self.info.peer

    @property
    def handler(self):
        """The id that it was sent to."""
        return self.info.fields.tag

    @property
    def payload(self):
        """As bytes. Above 64 KiB it is still with the sender, and this raises TooLarge: claim() it."""
        if self.copied is None:
            raise _errors.TooLarge(f"a payload of {self.size} bytes has not come with its message; "
                                   "fetch it with message.claim().receive()")
        return self.copied

    @property
    def size(self):
        """Of the payload, in bytes."""
        return self.info.fields.size

    @property
    def data(self):
        """The number that the sender gave as `data`, or None."""
        return self.info.data

    def claim(self):
        """A Claim for its payload, of any size. It can be had once."""
        claim, self.unclaimed = self.unclaimed, None
        if claim is None:
            raise InvalidArgument("the message has been claimed already")
        return claim


cdef bytes copy_of(weft_piece piece):
    return (<char*>piece.data)[:piece.size] if piece.size != 0 else b""


cdef Message make_message(Worker worker, const weft_message* arrived):
    cdef Message message = Message.__new__(Message)
    message.info = make_outcome(worker)
    check(weft_message_info(arrived, &message.info.fields))
    message.header = copy_of(weft_message_header(arrived))
    cdef weft_piece payload = weft_message_payload(arrived)
    message.unclaimed = make_claim(message.info)
    if payload.size == message.info.fields.size:
        message.copied = message.unclaimed.copied = copy_of(payload)
    else:
        check(weft_message_claim(arrived, &message.unclaimed.handle))
    return message
