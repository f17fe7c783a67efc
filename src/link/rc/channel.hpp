// The rc link's channel, which negotiates a Connection and then forwards to it.
//
// The dialling end offers a queue pair on one port. The passive end, which sees both lists of addresses, picks its own
// port and the GIDs, and answers with only that. Addresses do not show whether two ports share a fabric. So if the
// probe is lost, the dialler offers its port again, once for each choice that the passive end has, and then its next.
#pragma once

#include "link/rc/connection.hpp"
#include "link/rc/ports.hpp"

namespace weft::rc {

class RcChannel final : public Channel {
 public:
  // `count` is that of the link's channels.
  RcChannel(Ports& ports, const HandshakeInfo& handshake, std::size_t& count);
  ~RcChannel() override;

  void preview(const Offer& theirs) override;
  Offer offer() override;
  void accept(Offer theirs) override;
  bool probe() override { return connection_->probe(); }
  std::optional<PortTry> next_try() const override;
  void start(Sink& sink, ControlSocket control) override;

  std::byte* reserve(std::size_t size) override { return connection_->reserve(size); }
  void commit(std::size_t size, Push push) override { connection_->commit(size, push); }
  void flush() override { connection_->flush(); }
  Headway headway() const noexcept override { return connection_->headway(); }
  RemoteAccess* remote_access() override { return &connection_->transfers(); }
  std::string port() const override { return connection_ ? connection_->adapter.port->info().name() : ""; }

 private:
  struct CloseConnection {
    void operator()(Connection* connection) const { connection->close(); }
  };

  template <class Choice, class Open>
  void open_first(std::vector<Choice>& choices, Open open) const;
  void connect(const rdma::Route& route, const PortOffer& peer, const OfferExtension& extension);
  void describe_port(Writer& out, std::span<const rdma::Source> sources, std::size_t choices) const;

  std::unique_ptr<Connection, CloseConnection> connection_;
  Ports& ports_;
  const bool dialled_;
  std::size_t& count_;

  // At the dialling end.
  PortTry try_;
  const std::string only_port_;
  std::vector<rdma::Source> offered_;  // the port's may change meanwhile
  std::uint8_t peer_choices_ = 0;      // once the peer has answered

  // At the passive end.
  const std::vector<std::string> ports_in_use_;
  std::optional<Ports::Pair> on_trial_;  // from the answer until start()
  Writer answer_;
};

}  // namespace weft::rc
