// Implements Client.
#include "adapter/fabric/client.hpp"

#include <cerrno>
#include <cstring>

namespace weft::test::adapter {
namespace {

template <class T>
T record_at(const void* bytes) {
  T record;
  std::memcpy(&record, bytes, sizeof record);
  return record;
}

pid_t pid_behind(const Descriptor& socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size);
  return peer.pid;
}

}  // namespace

Client::Client(Descriptor socket, QueuePair::Directory& directory, Schedule& schedule)
    : socket_(std::move(socket)), directory_(directory), schedule_(schedule), host_(pid_behind(socket_)) {}

bool Client::serve() {
  while (true) {
    Kind kind{};
    std::array<std::byte, most_records * sizeof(Send)> records;
    std::array<iovec, 2> parts{{{&kind, sizeof kind}, {records.data(), records.size()}}};
    alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
    msghdr message{.msg_iov = parts.data(),
                   .msg_iovlen = parts.size(),
                   .msg_control = control.data(),
                   .msg_controllen = control.size()};
    const ssize_t size = recvmsg(socket(), &message, MSG_DONTWAIT);
    if (size <= 0) return size < 0 && errno == EAGAIN;
    if (kind == Kind::send || kind == Kind::receive) {
      post(kind, std::span(records).first(size - sizeof kind));
      continue;
    }
    const cmsghdr* const passed = CMSG_FIRSTHDR(&message);
    const int answer =
        obey(kind, records.data(), Descriptor(passed != nullptr ? record_at<int>(CMSG_DATA(passed)) : -1));
    send(socket(), &answer, sizeof answer, MSG_DONTWAIT);
  }
}

void Client::post(Kind kind, std::span<const std::byte> records) {
  for (std::size_t at = 0; at < records.size(); at += kind == Kind::send ? sizeof(Send) : sizeof(Receive)) {
    if (kind == Kind::send) {
      const auto send = record_at<Send>(&records[at]);
      pairs_.at(send.qp).post(send);
    } else {
      const auto receive = record_at<Receive>(&records[at]);
      host_.receives(receive.queue).push_back(receive);
      if (const auto pair = pairs_.find(receive.queue); pair != pairs_.end()) pair->second.flush_if_failed();
    }
  }
}

int Client::obey(Kind kind, const std::byte* record, Descriptor passed) {
  switch (kind) {
    case Kind::pipe: host_.add(record_at<AddPipe>(record), std::move(passed)); break;
    case Kind::cq: host_.add(record_at<AddCq>(record), passed); break;
    case Kind::region: host_.add(record_at<Region>(record)); break;
    case Kind::deregister: host_.deregister(record_at<Deregister>(record).key); break;
    case Kind::hold: host_.held = record_at<Hold>(record).held; break;
    case Kind::raise: host_.raise(record_at<Raise>(record).context, record_at<Raise>(record).event); break;
    case Kind::modify: return pairs_.at(record_at<Modify>(record).id).modify(record_at<Modify>(record));
    case Kind::qp: {
      const auto made = record_at<AddQp>(record);
      return static_cast<int>(pairs_.try_emplace(made.id, host_, made, directory_, schedule_).first->second.number());
    }
    case Kind::destroy:
      pairs_.erase(record_at<Destroy>(record).id);
      host_.destroy(record_at<Destroy>(record).id);
      break;
    case Kind::send:
    case Kind::receive: break;
  }
  return 0;
}

}  // namespace weft::test::adapter
