// Puts, gets and atomics, at their target. The key, the rights and every extent are checked before a byte moves.
#include "protocol/session.hpp"

namespace weft {
namespace {

// Only the guard's holder writes. Release: whoever reads the count may then read the bytes.
void count_access(std::atomic<std::uint64_t>& served) {
  served.store(served.load(std::memory_order_relaxed) + 1, std::memory_order_release);
}

}  // namespace

LocalRegion* Session::find_region(std::uint64_t key) const {
  const auto found = hub_.regions_.find(key);
  return found == hub_.regions_.end() ? nullptr : found->second.get();
}

// Adds the frame's extents to the staged ones, and takes them off `body`.
bool Session::read_extents(const FrameHeader& header, ConstSpan& body) {
  if ((header.flags & access_flag::continued) == 0) staged_.clear();
  if (header.aux * sizeof(Extent) > body.size() || staged_.size() + header.aux > max_extents) {
    return broke("a malformed list of extents");
  }
  for (std::size_t i = 0; i < header.aux; ++i, body = body.subspan(sizeof(Extent))) {
    staged_.push_back(load<Extent>(body.data()));
  }
  return true;
}

bool Session::on_transfer(const FrameHeader& header, ConstSpan body) {
  if (!read_extents(header, body)) return false;
  std::uint64_t size = 0;
  for (const Extent& extent : staged_) {
    if (__builtin_add_overflow(size, extent.size, &size)) return broke("extents of an impossible size");
  }
  if (header.id >= max_ids || served_load_ + access_weight(staged_.size()) > access_window) {
    return broke("more accesses at once than its window allows");
  }
  const bool put = header.type == FrameType::put;
  LocalRegion* const region = find_region(header.value);
  const Errc error =
      region != nullptr ? region->window.check(staged_, put ? may_write : may_read) : Errc::access_denied;
  return put ? serve_put(header, body, region, error, size) : serve_get(header, region, error, size);
}

bool Session::serve_put(const FrameHeader& header, ConstSpan body, LocalRegion* region, Errc error,
                        std::uint64_t size) {
  if ((header.flags & access_flag::whole) != 0) {
    if (body.size() != size) return broke("a put whose payload does not fit its extents");
    for (std::size_t i = 0; error == no_error && i < staged_.size(); body = body.subspan(staged_[i++].size)) {
      copy_bytes(region->window.at(staged_[i].offset), body.data(), staged_[i].size);
    }
    served(region, error, true);
    answer(header.id, error, (header.flags & access_flag::no_hurry) == 0);
    return true;
  }
  if (size == 0) return broke("a put with an empty stream");
  Arrival& stream = record({.id = header.id}, 0, size);
  stream.holders = 0;
  if (!open_id(stream)) {
    destroy_if_unused(stream);
    return false;
  }
  stream.put = true;
  stream.body = Body::flowing;
  stream.missing = size;
  stream.error = error;
  stream.weight = access_weight(staged_.size());
  served_load_ += stream.weight;
  if (error != no_error) return true;  // its bytes go nowhere

  give_storage(stream, staged_.size() * sizeof(iovec));
  auto* const pieces = reinterpret_cast<iovec*>(stream.storage);
  for (std::size_t i = 0; i < staged_.size(); ++i) {
    new (&pieces[i]) iovec{region->window.at(staged_[i].offset), staged_[i].size};
  }
  stream.cursor = Cursor(Pieces(pieces, staged_.size()));
  stream.region = region;
  ++region->streams;
  return true;
}

bool Session::serve_get(const FrameHeader& header, LocalRegion* region, Errc error, std::uint64_t size) {
  if (error != no_error || size == 0) {
    served(region, error, false);
    answer(header.id, error);
    return true;
  }
  if (staged_.size() == 1 && size <= max_inline) {
    control({.type = FrameType::done, .id = header.id}, {region->window.at(staged_[0].offset), size});
    served(region, no_error, false);
    return true;
  }
  Operation& reply = make(Kind::reply);
  reply.held = false;
  reply.id = header.id;
  reply.parts = access_weight(staged_.size());
  served_load_ += reply.parts;
  std::vector<iovec>& pieces = reply.more().pieces;
  for (const Extent& extent : staged_) pieces.push_back({region->window.at(extent.offset), extent.size});
  reply.cursor = Cursor(pieces);
  reply.region = region;
  ++region->streams;
  start_stream(reply);
  schedule();
  return true;
}

void Session::end_reply(Operation& reply, Errc error) {
  stop_stream(reply);
  if (state_ == State::open && error != Errc::cancelled) served(reply.region, error, false);
  --reply.region->streams;
  served_load_ -= reply.parts;
  answer(reply.id, error);
  conclude(reply, no_error);
}

bool Session::on_atomic(const FrameHeader& header, ConstSpan body) {
  AtomicCall call{.opcode = static_cast<Opcode>(header.aux & 0xff), .type = static_cast<WordType>(header.aux >> 8)};
  if (body.size() < sizeof(Extent) || !call.valid()) return broke("a malformed atomic");
  const auto extent = load<Extent>(body.data());
  body = body.subspan(sizeof extent);
  call.count = static_cast<std::uint32_t>(std::min<std::uint64_t>(extent.size, max_atomic_bytes) / call.word_size());
  if (call.size() != extent.size || body.size() != call.operand_size() + call.compare_size()) {
    return broke("an atomic whose operands do not fit its size");
  }
  std::array<std::byte, max_atomic_bytes> before;
  call.operand = body.data();
  call.compare = body.data() + call.operand_size();
  call.before = (header.flags & access_flag::fetch) != 0 ? before.data() : nullptr;

  LocalRegion* const region = find_region(header.value);
  const Errc error = region != nullptr ? region->window.apply(call, extent.offset) : Errc::access_denied;
  if (error == no_error && call.before != nullptr && call.opcode != Opcode::load) count_access(region->changing_reads);
  served(region, error, call.before == nullptr);
  control({.type = FrameType::done, .aux = static_cast<std::uint16_t>(error), .id = header.id},
          ConstSpan(before).first(error == no_error && call.before != nullptr ? call.size() : 0));
  return true;
}

void Session::served(LocalRegion* region, Errc error, bool wrote) {
  if (error != no_error) {
    ++counters_.drops;
    return;
  }
  ++counters_.accesses_served;
  ++hub_.events_;  // the program may be waiting for its memory to change
  count_access(wrote ? region->writes : region->reads);
}

void Session::on_map(std::uint64_t key) {
  LocalRegion* const region = find_region(key);
  Errc error = Errc::access_denied;
  Window window;
  const Registration* pin = nullptr;
  if (region != nullptr) {
    if (remote_ != nullptr) pin = pin_of(*region).get();
    error = pin != nullptr || (region->file && channel_->share_file(region->file.get())) ? no_error : Errc::unsupported;
    window = error == no_error ? region->window : Window();
    std::erase_if(region->mappers,
                  [&](PeerRef each) { return each.id == id_ || hub_.resolve(each).state_ == State::ended; });
    region->mappers.push_back(ref());
  }
  Writer body;
  body.put(window.size);
  if (pin != nullptr) body.put(pin->key());
  control({.type = FrameType::mapped, .flags = window.rights, .aux = static_cast<std::uint16_t>(error), .value = key},
          body.take());
}

// The region is closing: the streams that use it end with access_denied.
void Session::withdraw(LocalRegion& region) {
  for (Arrival* const stream : incoming_) {
    if (stream == nullptr || stream->region != &region) continue;
    stream->cursor = {};
    stream->error = Errc::access_denied;
    stream->region = nullptr;
    --region.streams;
  }
  cancel_all([&](const Operation& each) { return each.kind == Kind::reply && each.region == &region; },
             Errc::access_denied);
}

}  // namespace weft
