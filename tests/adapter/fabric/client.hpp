// The fabric's connection to one process. It obeys its commands, and owns all that it has made.
#pragma once

#include "adapter/fabric/queue_pair.hpp"

namespace weft::test::adapter {

class Client {
 public:
  Client(Descriptor socket, QueuePair::Directory& directory, Schedule& schedule);

  int socket() const { return socket_.get(); }
  // Obeys all that has come. Returns false once the process has gone.
  bool serve();

 private:
  int obey(Kind kind, const std::byte* record, Descriptor passed);
  void post(Kind kind, std::span<const std::byte> records);

  Descriptor socket_;
  QueuePair::Directory& directory_;
  Schedule& schedule_;
  Host host_;
  std::map<Id, QueuePair> pairs_;
};

}  // namespace weft::test::adapter
