# Whether to look for an event before waiting for it. Looking is wasted if the peer is slow, and harms one that needs
# this core. So each failure doubles the number of times that it is left out, and each success halves that.

cdef enum:
    MOST_SKIPS = 255

cdef struct Patience:
    int skips, skips_left


cdef inline bint has_patience(Patience* patience) noexcept:
    if patience.skips_left == 0:
        return True
    patience.skips_left -= 1
    return False


cdef inline void has_paid(Patience* patience) noexcept:
    patience.skips >>= 1


cdef inline void was_wasted(Patience* patience) noexcept:
    patience.skips_left = patience.skips = min(2 * patience.skips + 1, <int>MOST_SKIPS)
