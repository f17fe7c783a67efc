// Address format 1, and the bytes of wire version 1 outside a TCP stream. Users store the one and run old releases
// with the other, so these fixtures never change. wire.cpp has the handshake and the frames.
#include <gtest/gtest.h>

#include "connect/address.hpp"
#include "link/datagram/cipher.hpp"
#include "link/datagram/packet.hpp"
#include "link/record_ring.hpp"
#include "support/hex.hpp"

namespace weft::test {
namespace {

const std::string stored_address =
    "weft-010807060504030201000102030405060708090a0b0c0d0e0fe81c02040a4d000110fd990000000000000000000000000001";
// A data packet: the second 16 bytes of its stream, which are the frame "hello".
const std::string packet_header = hex("0201000000000000 0300000000000000 10000000 20000000 02000000 8000 01 01");
const std::string packet_body = hex("05000000 00000000") + "hello" + hex("000000");

std::string text_of(ConstSpan bytes) { return {reinterpret_cast<const char*>(bytes.data()), bytes.size()}; }
Span bytes_in(std::string& text) { return std::as_writable_bytes(std::span(text)); }
Tls::Key stored_key() { return Tls::derive_key(Contact::parse(stored_address).token, "sesame"); }

TEST(VersionOne, AStoredAddressOpensWhole) {
  const Contact contact = Contact::parse(stored_address);
  EXPECT_EQ(contact.worker, 0x0102030405060708U);
  EXPECT_EQ(text_of(contact.token), hex("000102030405060708090a0b0c0d0e0f"));
  ASSERT_EQ(contact.candidates.size(), 2U);
  EXPECT_EQ(contact.candidates[0].str(), "10.77.0.1:7400");
  EXPECT_EQ(contact.candidates[1].str(), "[fd99::1]:7400");
  EXPECT_EQ(contact.str(), stored_address);
  EXPECT_EQ(text_of(contact.fixed()), hex(stored_address.substr(5) + "000000000000"));
  EXPECT_EQ(unix_name(contact.worker), "weft-0102030405060708");
}

TEST(VersionOne, TheSameTokenAndSecretGiveTheSameKey) {
  EXPECT_EQ(text_of(stored_key()), hex("d23b4220932d037ca5b5a66b4d94c20259eac462f0aeff27747bac29e63d4e44"));
}

TEST(VersionOne, APacketKeepsItsMeaning) {
  std::string bytes = packet_header + packet_body;
  const datagram::Packet packet = datagram::parse_packet(bytes_in(bytes)).value();
  const datagram::Header& header = packet.header;
  EXPECT_EQ(std::tuple(header.connection, header.number, header.offset, header.received, header.echo),
            std::tuple(0x102U, 3U, 16U, 32U, 2U));
  EXPECT_EQ(header.room * datagram::room_unit, 32768U);
  EXPECT_EQ(header.kind, datagram::Kind::data);
  EXPECT_EQ(header.flags, datagram::flag_urgent);
  const auto record = load<datagram::Record>(packet.body.data());
  EXPECT_EQ(text_of(packet.body.subspan(sizeof record, record.size)), "hello");
}

TEST(VersionOne, APacketIsSealedTheSameWay) {
  std::string bytes = packet_header + packet_body + std::string(16, 0);
  ASSERT_TRUE(datagram::PacketCipher(stored_key()).seal(bytes_in(bytes)));
  EXPECT_EQ(bytes, packet_header + hex("3685207208f004dc820b78c1fc3b4e02d263bf322661e88bda514522921019d6"));
}

TEST(VersionOne, ARingKeepsItsLayout) {
  rings::RingWriter ring(Mapping(4096 + 32768));
  for (const rings::RecordType type : {rings::RecordType::frame, rings::RecordType::chunk}) {
    std::ranges::copy(std::as_bytes(std::span("hello", 5)), ring.reserve(5));
    ring.commit(5, type);
  }
  rings::RingControl& control = ring.control();
  control.consumed = 64;
  control.reader = rings::SleepFlag::drowsy;
  control.writer = rings::SleepFlag::asleep;
  const std::string file(reinterpret_cast<const char*>(&control), 8192);
  EXPECT_EQ(file.substr(0, 8) + file.substr(128, 4) + file.substr(256, 4), hex("4000000000000000 01000000 02000000"));
  EXPECT_EQ(file.substr(4096, 13), hex("01000000 050000 00") + "hello");
  EXPECT_EQ(file.substr(4096 + 64, 8), hex("03000000 050000 01"));
}

}  // namespace
}  // namespace weft::test
