// Event queues. Each owns the events that connections and passive endpoints write, and drives their workers. Every call
// needs the fabric's mutex.
#pragma once

#include <deque>
#include <string>

#include "front/ofi/info.hpp"
#include "front/ofi/waiting.hpp"

namespace weft::provider {

class Fabric;

class EventQueue final : public Object<fid_eq, FI_CLASS_EQ>, public Waitable {
 public:
  EventQueue(Fabric& fabric, const fi_eq_attr& attributes, void* context);
  ~EventQueue() override;

  // An fi_eq_cm_entry. Whoever reads it owns `info`.
  void push(std::uint32_t type, struct fid& about, ConstSpan data = {}, Info info = {});
  void push_error(struct fid& about, int error, Errc cause, ConstSpan data = {});
  // Drops the events of an endpoint that is closing.
  void forget(const struct fid& about);

  ssize_t read(std::uint32_t* type, void* buffer, std::size_t room, std::uint64_t flags);
  ssize_t wait_and_read(std::uint32_t* type, void* buffer, std::size_t room, int timeout, std::uint64_t flags);
  ssize_t read_error(fi_eq_err_entry* entry, std::uint64_t flags);
  ssize_t write(std::uint32_t type, const void* buffer, std::size_t size, std::uint64_t flags);
  int control(int command, void* argument) { return wait_control(command, argument); }

 private:
  struct Event {
    std::uint32_t type = 0;
    struct fid* about = nullptr;  // null if the application wrote it
    std::string bytes;            // the whole entry, or an error's data
    Info info;
    int error = 0;
    Errc cause{};
  };

  bool has_news() const override { return !events_.empty(); }
  void add(Event event);
  ssize_t take(std::uint32_t* type, void* buffer, std::size_t room, std::uint64_t flags);

  const Use<Fabric> fabric_;
  std::deque<Event> events_;
  std::string lent_data_;
};

}  // namespace weft::provider
