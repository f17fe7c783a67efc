// Completion queues and counters. Each owns its entries or its values, which reporters write, and drives workers. Every
// call needs the domain's mutex.
#pragma once

#include <deque>
#include <string>
#include <vector>

#include "front/ofi/waiting.hpp"

namespace weft::provider {

class Domain;

// Grows when it is full, so it never overruns. Errors keep their place among the other entries.
class CompletionQueue final : public Object<fid_cq, FI_CLASS_CQ>, public Waitable {
 public:
  CompletionQueue(Domain& owner, fi_cq_attr& attributes, void* context);
  ~CompletionQueue() override;

  void push(const fi_cq_tagged_entry& entry, fi_addr_t source = FI_ADDR_NOTAVAIL) {
    if (tail_ - head_ > mask_) [[unlikely]] {
      grow();
    }
    ring_[tail_++ & mask_] = {entry, source};
    workers().notify();
  }
  // `entry.err_data` is ignored: `text` takes its place.
  void push_error(const fi_cq_err_entry& entry, std::string text, fi_addr_t source = FI_ADDR_NOTAVAIL);

  // `Format` is the caller's kind of entry; each is a prefix of the tagged one.
  template <class Format>
  ssize_t read(void* buffer, std::size_t count, fi_addr_t* sources);
  template <class Format>
  ssize_t wait_and_read(void* buffer, std::size_t count, fi_addr_t* sources, const void* condition, int timeout);
  ssize_t read_error(fi_cq_err_entry* entry, std::uint64_t flags);
  int signal();  // without the mutex: it must work from another thread, whatever the domain's threading
  int control(int command, void* argument) { return wait_control(command, argument); }
  bool take_signal() override { return signalled_.exchange(false); }

  const Use<Domain> domain;

 private:
  struct Slot {
    fi_cq_tagged_entry entry;
    fi_addr_t source;
  };
  struct Failure {
    fi_cq_err_entry entry;
    std::string text;
    fi_addr_t source;
    std::uint64_t place;  // `tail_` when it came
  };

  bool has_news() const override { return head_ != tail_ || !failures_.empty(); }
  void grow();
  template <class Format>
  ssize_t take(void* buffer, std::size_t count, fi_addr_t* sources);

  std::vector<Slot> ring_;
  std::uint64_t mask_;
  std::uint64_t head_ = 0;
  std::uint64_t tail_ = 0;
  unsigned unpolled_ = 0;      // counts the reads that had no need to poll
  bool just_drained_ = false;  // the last read polled, and took all that there was
  std::deque<Failure> failures_;
  std::string lent_text_;
  std::atomic<bool> signalled_ = false;
};

// It drives every endpoint of its domain, since a region that it counts for is reached through all of them.
class Counter final : public Object<fid_cntr, FI_CLASS_CNTR>, public Waitable {
 public:
  Counter(Domain& owner, const fi_cntr_attr& attributes, void* context);
  ~Counter() override;

  void add(std::uint64_t amount) { set(value_ + amount); }
  void add_errors(std::uint64_t amount) { set_errors(errors_ + amount); }
  void set(std::uint64_t value) { change(value_, value); }
  void set_errors(std::uint64_t errors) { change(errors_, errors); }
  std::uint64_t value() const { return value_; }
  std::uint64_t errors() const { return errors_; }
  bool take_news(std::uint64_t& seen) const override { return std::exchange(seen, changes_) != changes_; }

  // One of the first four as the program's own call, which starts the operations that it has made due.
  template <auto Change>
  int change_and_trigger(std::uint64_t value);
  std::uint64_t read() { return look(value_); }
  std::uint64_t read_errors() { return look(errors_); }
  int wait(std::uint64_t threshold, int timeout);
  int control(int command, void* argument) { return wait_control(command, argument); }

  const Use<Domain> domain;

 private:
  bool has_news() const override { return changes_ != changes_read_; }
  std::uint64_t look(const std::uint64_t& field);
  void change(std::uint64_t& field, std::uint64_t value) {
    field = value;
    ++changes_;
    workers().notify();
  }

  std::uint64_t value_ = 0;
  std::uint64_t errors_ = 0;
  std::uint64_t changes_ = 0;
  std::uint64_t changes_read_ = 0;  // `changes_` when it was last read
};

// Refuses what is not a counter of that domain.
Counter& counter_of(const Domain& domain, fid_cntr* handle);

}  // namespace weft::provider
