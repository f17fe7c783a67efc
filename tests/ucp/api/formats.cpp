// The bytes of docs/wire.md. Where a peer is needed, a worker of the C++ API plays it.
#include <boost/crc.hpp>

#include "support/hex.hpp"
#include "ucp/api/rig.hpp"
#include "weft/weft.hpp"

namespace weft::test::ucx {
namespace {

template <class Word>
std::string bytes_of_word(Word word) {
  return {reinterpret_cast<const char*>(&word), sizeof word};
}

std::string sealed(char kind, const std::string& body) {
  boost::crc_32_type sum;
  sum.process_bytes(body.data(), body.size());
  const auto size = static_cast<std::uint16_t>(body.size());
  return "weft"s + kind + '\1' + bytes_of_word(size) + bytes_of_word<std::uint16_t>(~size) + body +
         bytes_of_word<std::uint32_t>(sum.checksum());
}

std::string body_of(const std::string& packed) { return packed.substr(10, packed.size() - 14); }

class UcpFormats : public testing::Test {
 protected:
  struct Seen {
    std::optional<std::uint64_t> data;
    std::string header;
    std::size_t size;
    bool operator==(const Seen&) const = default;
  };

  weft::Worker other;
  std::string address = sealed('A', hex(other.address().str().substr("weft-"sv.size())));
  Node near;
};

TEST_F(UcpFormats, AnAddress) {
  const std::string own = near.worker.address();
  EXPECT_EQ(own, sealed('A', body_of(own)));
  const Request sent = other.connect("weft-" + boost::algorithm::hex_lower(body_of(own))).send(Tag{7}, "text"sv);
  Data room(4);
  Call receive;
  receive.receive(near, 7, room);
  until([&] { return other.progress(), receive.done(); });
  EXPECT_EQ(receive.info.length, 4U);
}

TEST_F(UcpFormats, AKey) {
  Data storage(100);
  const Memory mapped(near.context, mapping(storage)), allocated(near.context, allocation(100));
  for (const Memory* memory : {&mapped, &allocated}) {
    const std::string packed = memory->packed_key();
    const std::string region = body_of(packed).substr(16, 8);
    const char mappable = memory == &allocated ? 1 : 0;
    EXPECT_EQ(packed, sealed('K', bytes_of_word(memory->base()) + bytes_of_word(100UL) + region + mappable));
  }
  const std::string written_out =
      hex("77656674 4b 01 1900 e6ff 0010000000000000 0800000000000000 0100000000000000 00 6f2acf67");
  ucp_rkey_h key = nullptr;
  ASSERT_EQ(ucp_ep_rkey_unpack(Endpoint(near, near.worker), written_out.data(), &key), UCS_OK);
  ucp_rkey_destroy(key);
}

TEST_F(UcpFormats, TheImmediateDataOfActiveMessagesAndStreams) {
  std::vector<Seen> seen;
  for (const HandlerId id : {HandlerId{0}, HandlerId{9}}) {
    other.on_message(id, [&](const weft::Message& message) {
      const auto header = message.header();
      seen.push_back({message.data(), {reinterpret_cast<const char*>(header.data()), header.size()}, message.size()});
    });
  }
  const Endpoint first(near, to_worker(address)), second(near, to_worker(address));
  const Data data(128 * kib + 1);
  const auto some = std::span(data).first(5);
  const Payload header = std::as_bytes(std::span("head"sv));
  Call calls[5];
  calls[0].send_active(second, 9, some, header);
  calls[1].flagged(UCP_AM_SEND_FLAG_REPLY).send_active(second, 9);
  calls[2].flagged(UCP_AM_SEND_FLAG_RNDV).send_active(first, 9, some);
  calls[3].write(second, some);
  calls[4].flagged(UCP_AM_SEND_FLAG_EAGER).send_active(first, 9, data, header);
  const std::vector<Seen> expected{{{}, "head", 5},
                                   {0x1'0000'0001, "", 0},
                                   {0x02, "", 5},
                                   {0x1'0000'0004, "", 5},
                                   {0x18, bytes_of_word(data.size()), 64 * kib},
                                   {0x08, "", 64 * kib},
                                   {0x28, "head", 1}};
  until([&] { return other.progress(), seen.size() == expected.size(); });
  EXPECT_TRUE(seen == expected);
  for (Call& call : calls) EXPECT_EQ(call.wait(), UCS_OK);
}

}  // namespace
}  // namespace weft::test::ucx
