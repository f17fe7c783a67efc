// Frames to and from one peer.
//
// Frames are packed into segments, each after an 8-byte prefix, and a segment is one send. It costs the sender one
// credit, which the receiver returns, in the immediate data of any send, once it has delivered the segment. So a
// peer whose frames must wait holds no more than its window of the shared receive queue.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "link/rc/lane.hpp"
#include "link/rc/transfers.hpp"

namespace weft::rc {

class Connection final : public Hook<>, public Hook<Adapter>, private Lane::User {
 public:
  explicit Connection(Adapter& owner);  // throws Error
  ~Connection();

  // ---- For the channel

  LaneName name() const { return lane_.name(); }
  void connect(const Terms& terms, LaneName peer, std::uint32_t peer_window);  // throws Error
  bool probe();
  void start(Sink& sink, Fd control);
  std::byte* reserve(std::size_t size);
  void commit(std::size_t size, Push push);
  void flush();
  RemoteAccess& transfers() { return *transfers_; }
  // The holder lets go. What was committed still leaves, and only then does the peer see the control socket close.
  void part();

  // ---- For the adapter and the transfers

  std::size_t serve();
  void fail(const std::string& why);
  bool advance_if_parting();  // needs no reactor
  bool finished() const { return stage_ == Stage::finished; }
  // Sends a record to the peer's Transfers, if there is room.
  bool tell_transfers(ConstSpan record);
  // Has serve() called soon, even if the owner goes away.
  void serve_later();

  Adapter& adapter;

 private:
  enum class Stage : std::uint8_t {
    offered,
    connected,
    started,
    closed,    // the sink has been told
    parting,   // waits for its last sends
    draining,  // waits for the receives that the halted lane had taken
    finished,
  };
  struct Prefix {
    std::uint32_t size;
    std::uint32_t for_transfers;
  };
  static_assert(sizeof(Prefix) == 8);

  void on_room() override;
  void on_broken(ibv_wc_status status, std::string_view why) override;
  bool on_received(Segment& segment, const ibv_wc& completion) override;
  void on_last_receive() override;

  bool is_open() const;
  bool released() const;
  bool open_segment();
  void append(Prefix prefix);
  void seal();
  void send(ibv_sge piece, unsigned flags, Segment* segment);
  bool send_empty(unsigned flags);
  std::size_t deliver();
  void release(Segment& segment);
  void check_lifeline();
  void end(const std::string& why);
  void advance_parting();

  Lane lane_;
  Stage stage_ = Stage::offered;
  Sink* sink_ = nullptr;
  Segment* open_ = nullptr;  // being filled; it has its credit and its slot
  List<Segment> inbox_;
  std::uint64_t credits_ = 0;
  std::uint32_t unreturned_ = 0;  // segments received whose credit has not gone back
  std::uint32_t owed_ = 0;        // those of them that have been delivered
  std::uint64_t pushed_at_ = 0;
  bool probed_ = false;
  bool last_receive_ = false;
  std::optional<std::string> ending_;  // why nothing more will come
  std::optional<Transfers> transfers_;
  Fd lifeline_;
  std::optional<Watch> lifeline_watch_;
  Time give_up_ = never;
  Timer timer_;
};

}  // namespace weft::rc
