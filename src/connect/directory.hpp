// Finds a worker's sessions that have not ended, by their peer's id or by a "host:port" that leads to that peer. It
// owns their diallers, and only reads the sessions. Every call needs the worker's guard.
//
// One peer may have several sessions: any number that are closing, and one that is live, which means that it takes
// operations. They have the connection in turn.
#pragma once

#include <memory>
#include <string>
#include <unordered_map>

#include "base/list.hpp"
#include "connect/address.hpp"
#include "protocol/session/session.hpp"

namespace weft {

class Dialler;

class Directory {
 public:
  struct Entry : Hook<> {
    bool live() const { return session->main().error() == no_error; }

    Session* session = nullptr;
    std::uint64_t number = 0;          // in the order of their making
    std::uint64_t worker = 0;          // 0 until it is known
    std::unique_ptr<Contact> contact;  // until it has a connection
    std::vector<std::string> places;
    Duration retry_for{};
    std::shared_ptr<Dialler> dialler;
    const LinkType* link = nullptr;  // set when it opens
    bool asked_for = false;          // this end has connected to the peer
  };

  // The text by which a host and port is found.
  static std::string place_of(const Contact& contact);

  // If this or one of the next two throws, remove() still undoes all.
  Entry& add(Session& session, const Contact& contact);
  void set_worker(Entry& entry, std::uint64_t worker);
  void add_place(Entry& entry, const std::string& place);
  void remove_places(Entry& entry) noexcept;
  // The next connection to that place must find out anew who is there.
  void doubt_place(const std::string& place) noexcept { by_place_.erase(place); }
  void remove(Entry& entry) noexcept;

  // These return null if there is none.
  Entry* find(Session& session);
  Entry* live_at(const std::string& place);
  Entry* live(std::uint64_t worker);
  Entry* open(std::uint64_t worker);
  Entry* newest(std::uint64_t worker);
  // The one that gets the next connection: those that are closing come first, oldest first.
  Entry* next_in_turn(std::uint64_t worker);

  // With 0, those whose peer is not known yet.
  List<Entry>& sessions_with(std::uint64_t worker);

 private:
  void unfile(Entry& entry) noexcept;

  std::unordered_map<Session*, Entry> entries_;
  std::unordered_map<std::uint64_t, List<Entry>> by_worker_;  // no list is empty
  List<Entry> none_;
  std::unordered_map<std::string, Entry*> by_place_;  // the newest for each
  std::uint64_t made_ = 0;
};

}  // namespace weft
