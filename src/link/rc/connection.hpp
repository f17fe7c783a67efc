// The rc connection to one peer. It owns the queue pair for frames, the control socket and the peer's Transfers, and
// borrows buffers from its Adapter.
//
// Frames are packed into segments, each frame after an 8-byte prefix, and a segment is one send. It costs the sender
// one credit. Once the receiver has delivered the segment, it returns the credit in the immediate data of any send. So
// a peer whose frames must wait occupies at most its window of the shared receive queue.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "link/rc/own_receives.hpp"
#include "link/rc/queue_pair.hpp"
#include "link/rc/transfers.hpp"

namespace weft::rc {

class Connection final : public Hook<>, public Hook<Adapter>, private QueuePair::Handler {
 public:
  explicit Connection(Adapter& owner);  // throws Error
  ~Connection();

  // ---- For the channel

  QpAddress address() const { return qp_.address(); }
  void connect(const QpParams& params, QpAddress peer, std::uint32_t peer_window);  // throws Error
  bool probe();
  bool has_heard();  // anything from the peer, such as its probe
  void start(Sink& sink, Fd control);
  std::byte* reserve(std::size_t size);
  void commit(std::size_t size, Push push);
  void flush();
  Headway headway() const;
  RemoteAccess& transfers() { return *transfers_; }
  // Releases the connection, which the adapter destroys later. Committed frames are still sent, and only then is the
  // control socket closed.
  void close();

  // ---- For the adapter and the transfers

  std::size_t progress();
  void fail(std::string_view why);
  bool progress_if_closing();  // for the adapter's destructor, when the reactor no longer runs
  bool finished() const { return stage_ == Stage::finished; }
  // Sends a record to the peer's Transfers, if there is room.
  bool send_transfers_record(ConstSpan record);
  // Makes sure that progress() is called soon, by the keeper if the owner makes no progress call.
  void progress_soon();

  Adapter& adapter;

 private:
  enum class Stage : std::uint8_t {
    offered,
    connected,
    started,
    ended,     // Sink::on_closed() has been called
    closing,   // close() has been called; waits for the last sends
    draining,  // the queue pair is in the error state; waits for its last receive
    finished,
  };
  struct Prefix {
    std::uint32_t size;
    std::uint32_t for_transfers;  // not 0: a record for Transfers, not a frame
  };
  static_assert(sizeof(Prefix) == 8);

  void on_room() override;
  void on_error(ibv_wc_status status, std::string_view why) override;
  bool on_received(Segment& segment, const ibv_wc& completion) override;
  void on_last_wqe() override;

  bool is_open() const;
  bool released() const;
  bool open_segment();
  void append(Prefix prefix);
  void finish_segment();
  void send(ibv_sge piece, unsigned flags, Segment* segment);
  bool send_empty(unsigned flags);
  bool keep(Segment& segment, const ibv_wc& completion);
  void recycle(Segment& segment);
  std::size_t deliver();
  void release(Segment& segment);
  void check_control_socket();
  void end(std::string_view why);
  void report_end();
  void progress_close();

  std::optional<OwnReceives> own_receives_;
  QueuePair qp_;
  Stage stage_ = Stage::offered;
  Sink* sink_ = nullptr;
  Segment* open_ = nullptr;  // being filled; it already has a credit and a send slot
  List<Segment> received_;   // not yet delivered
  std::uint64_t bytes_received_ = 0;
  std::uint64_t credits_ = 0;
  std::uint32_t credits_held_ = 0;       // segments received whose credit has not gone back
  std::uint32_t credits_to_return_ = 0;  // those of them that have been delivered
  std::uint64_t pushed_in_poll_ = 0;     // the adapter's poll count at the last immediate send
  bool probed_ = false;
  bool heard_ = false;
  bool last_wqe_reached_ = false;
  std::optional<std::string> end_reason_;  // set once the connection has failed or the peer has gone
  std::optional<Transfers> transfers_;
  Fd control_;
  std::optional<Watch> control_watch_;
  Time deadline_ = never;  // of the closing or draining stage
  Timer timer_;
};

}  // namespace weft::rc
