// What the parts of a session do for an operation whose buffers lie on a device. No state. Every call needs the
// worker's guard. Each returns the error with which the operation must end, if any, and has then noted the reason in
// it.
#pragma once

#include "protocol/device/upload.hpp"
#include "protocol/resources.hpp"
#include "protocol/session/outbox.hpp"

namespace weft {

Errc blame(Operation& operation, device::Fault fault);

// For a fresh operation that has its cursor: gives it an Outflow, or an Upload if it is a receive or a get.
Errc attach_device(Resources& resources, Operation& operation, const device::Place& place) noexcept;
inline Errc place_buffers(Resources& resources, Operation& operation, const device::Place& place) {
  return place.on_host() ? no_error : attach_device(resources, operation, place);
}

// For an operation that is on_device().
device::Driver& driver_of(const Operation& operation);

// Replaces an operation's Outflow by a copy of its payload, and waits for that.
Errc copy_to_host(Outbox& outbox, Operation& operation) noexcept;
// The same for what has no operation.
device::Fault read_device(Resources& resources, const device::Place& place, Cursor source, std::byte* to) noexcept;

// To the buffers of a receive or a get, wherever they lie. On a device the bytes are in place only after land().
inline void copy_into(Operation& operation, ConstSpan bytes) {
  Upload* const upload = operation.upload();
  upload != nullptr ? upload->write(bytes) : operation.cursor.copy_in(bytes.data(), bytes.size());
}
// Upload::finish(), and its bytes are counted.
device::Fault land(Outbox& outbox, Upload& upload) noexcept;
// The same for an operation's own. `outcome` is what it ends with otherwise.
Errc land(Outbox& outbox, Operation& operation, Errc outcome) noexcept;

}  // namespace weft
