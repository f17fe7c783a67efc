// Address vectors that processes share by name, and answering under another provider's name.
#include <unistd.h>

#include <cstring>
#include <filesystem>

#include "provider/site.hpp"
#include "support/process.hpp"

namespace weft::test {
namespace {

std::string unique_name() { return "job/" + std::to_string(getpid()); }

// The test's own, whose names end with its process id in hexadecimal text.
std::size_t files_of_shared_vectors(const std::string& name) {
  std::string hex;
  for (const char each : name) hex += {"0123456789abcdef"[each / 16], "0123456789abcdef"[each % 16]};
  return std::ranges::count_if(std::filesystem::directory_iterator("/dev/shm"),
                               [&](const auto& file) { return file.path().string().ends_with("-" + hex); });
}

Owned<fid_av> open_shared(const Node& node, const std::string& name, std::uint64_t flags = 0) {
  fi_av_attr attributes{.name = name.c_str(), .flags = flags};
  return opened<fid_av>([&](auto** it) { return fi_av_open(node.domain.get(), &attributes, it, nullptr); });
}

TEST(ProviderSharedVectors, AnotherProcessSendsToWhoeverIsAtANumberNow) {
  const std::string name = unique_name();
  Process reader([&](Pipe& pipe) {
    Node node;
    pipe.sync();
    Owned<fid_av> own = std::exchange(node.addresses, open_shared(node, name, FI_READ));
    const Owned<fid_ep> endpoint = node.another_endpoint(node.queue.get());
    EXPECT_EQ(fi_av_insert(node.addresses.get(), node.name().data(), 1, nullptr, 0, nullptr), -FI_EACCES);
    for (int round = 0; round < 2; ++round) {
      pipe.sync();
      ok(fi_inject(endpoint.get(), nullptr, 0, 1));
    }
    pipe.sync();
    EXPECT_EQ(fi_inject(endpoint.get(), nullptr, 0, 1), -FI_EINVAL);
    node.endpoint.reset();
  });
  std::array<Node, 2> targets;
  Owned<fid_av> shared = open_shared(targets[0], name);
  reader.pipe.sync();
  ok(fi_av_insert(shared.get(), targets[0].name().data(), 1, nullptr, 0, nullptr));
  for (Node& target : targets) {
    fi_addr_t number = 0;
    ok(fi_av_insert(shared.get(), target.name().data(), 1, &number, 0, nullptr));
    EXPECT_EQ(number, 1);
    ok(fi_recv(target.ep, nullptr, 0, nullptr, FI_ADDR_UNSPEC, context(1)));
    reader.pipe.sync();
    EXPECT_EQ(target.next().op_context, context(1));
    ok(fi_av_remove(shared.get(), &number, 1, 0));
  }
  reader.pipe.sync();
  reader.join();
  EXPECT_EQ(files_of_shared_vectors(name), 1);
  shared.reset();
  EXPECT_EQ(files_of_shared_vectors(name), 0);
}

TEST(ProviderSharedVectors, ProcessesThatInsertAtOnceGetDifferentNumbers) {
  constexpr std::size_t each = 300;
  const std::string name = unique_name();
  const auto insert_many = [&](Pipe& pipe) {
    const Node node;
    const Owned<fid_av> shared = open_shared(node, name);
    const std::string own = node.name();
    pipe.sync();
    std::array<fi_addr_t, each> numbers{};
    for (fi_addr_t& number : numbers) ok(fi_av_insert(shared.get(), own.data(), 1, &number, 0, nullptr));
    pipe.sync();
    std::string found = own;
    std::size_t size = found.size();
    for (const fi_addr_t number : numbers) {
      ok(fi_av_lookup(shared.get(), number, found.data(), &size));
      EXPECT_EQ(found, own);
    }
    EXPECT_EQ(fi_av_lookup(shared.get(), (2 * each) - 1, found.data(), &size), 0);
  };
  Process other(insert_many);
  insert_many(other.pipe);
}

TEST(ProviderSharedVectors, WhatAKilledProcessHasLeftIsNotTakenForATable) {
  const std::string name = unique_name();
  const auto leave_one = [&](Pipe& pipe) {
    const Node node;
    const Owned<fid_av> shared = open_shared(node, name);
    fi_addr_t number = 1;
    ok(fi_av_insert(shared.get(), node.name().data(), 1, &number, 0, nullptr));
    pipe.tell(number);
    sleep_until_killed();
  };
  for (int life = 0; life < 2; ++life) {
    Process victim(leave_one);
    EXPECT_EQ(victim.pipe.hear<fi_addr_t>(), 0);
    victim.kill();
  }
  const Node node;
  fi_av_attr attributes{.name = name.c_str(), .flags = FI_READ};
  fid_av* none = nullptr;
  EXPECT_EQ(fi_av_open(node.domain.get(), &attributes, &none, nullptr), -FI_ENOENT);
  EXPECT_EQ(files_of_shared_vectors(name), 0);
}

// libfabric reads its providers once, so `body` needs a process in which it has not started.
void with_alias(const char* setting, const std::function<void()>& body) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto run = [&] {
    setenv("WEFT_PROVIDER_ALIAS", setting, 1);
    unsetenv("FI_PROVIDER");
    body();
    _exit(testing::Test::HasFailure() ? 1 : 0);
  };
  EXPECT_EXIT(run(), testing::ExitedWithCode(0), "");
}

// As Mercury asks.
void expect_to_answer_as(const char* provider, std::uint32_t protocol) {
  const Adjust by_name = [&](fi_info& hints) {
    hints.fabric_attr->prov_name = strdup(provider);
    hints.ep_attr->protocol = protocol;
    hints.addr_format = FI_SOCKADDR_IN;
  };
  Node node(on_loopback(0, FI_SOURCE, by_name), {});
  EXPECT_STREQ(node.info->fabric_attr->prov_name, provider);
  EXPECT_STREQ(node.info->fabric_attr->name, "weft");
  EXPECT_STREQ(node.info->domain_attr->name, "lo");
  EXPECT_EQ(node.info->ep_attr->protocol, protocol);
  // Its own name still works, and is the same provider.
  Node plain(on_loopback(0, FI_SOURCE, [](fi_info& hints) { hints.fabric_attr->prov_name = strdup("weft"); }), {});
  plain.insert(node.name());
  ok(send_with(plain, FI_DELIVERY_COMPLETE, "x", 0, nullptr));
  EXPECT_EQ(plain.next().err, 0);
  const auto in_domain = [&](const char* domain) {
    return find_info([&](fi_info& hints) { by_name(hints), hints.domain_attr->name = strdup(domain); });
  };
  EXPECT_FALSE(in_domain("none0"));
  EXPECT_EQ(Node(in_domain("lo"), {}).name().substr(4, 4), std::string("\x7f\0\0\1", 4));
}

TEST(ProviderAlias, ItTakesThePlaceOfACoreProvider) {
  with_alias(" TCP ", [] { expect_to_answer_as("tcp", FI_PROTO_XNET); });
}

TEST(ProviderAlias, ItTakesThePlaceOfALayeredOneAndOfNoOther) {
  with_alias("tcp; ofi_rxm", [] {
    expect_to_answer_as("tcp;ofi_rxm", FI_PROTO_RXM);
    EXPECT_FALSE(find_info([](fi_info& hints) { hints.fabric_attr->prov_name = strdup("verbs;ofi_rxm"); }));
  });
}

}  // namespace
}  // namespace weft::test
