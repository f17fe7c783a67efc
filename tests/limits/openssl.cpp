// Weft beside a program that uses OpenSSL itself, and on hosts that set OpenSSL up in their own way. OpenSSL starts
// once in a process, so only children use it.
#include <link.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/ssl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <filesystem>
#include <thread>

#include "limits/trial.hpp"
#include "support/tags.hpp"

namespace weft::test {
namespace {

void configure_openssl(const std::string& sections) {
  const std::string text = "openssl_conf = start\n[start]\n" + sections;
  const int file = checked(memfd_create("openssl.cnf", 0), "memfd_create");
  checked(write(file, text.data(), text.size()), "write");
  setenv("OPENSSL_CONF", ("/proc/self/fd/" + std::to_string(file)).c_str(), 1);
}

Verdict with_configuration(const std::string& sections) {
  return run_trial({.links = "tcp", .encrypt = true, .hinder = [&] { configure_openssl(sections); }});
}

const std::string fips_only = "alg_section = algorithms\n[algorithms]\ndefault_properties = fips=yes\n";
const std::string approved_module =
    "[providers]\napproved = approved\n[approved]\nactivate = 1\nmodule = " APPROVED_PROVIDER "\n";
const std::string approved_only = "providers = providers\n" + fips_only + approved_module;

// Its peers prefer X25519, so the caller has to start again with another key.
TEST(OpenSslConfiguration, AFipsProviderWithoutX25519IsUsed) {
  if (!PRIVATE_OPENSSL) GTEST_SKIP() << "the test's provider needs an OpenSSL of its own to borrow from";
  EXPECT_TRUE(with_configuration(approved_only).worked());
}

TEST(OpenSslConfiguration, AnAbsentModuleIsPassedOverAsInAnyProgram) {
  EXPECT_TRUE(with_configuration("absent = absent\n[absent]\n").worked());
}

TEST(OpenSslConfiguration, OneThatLeavesNoAlgorithmsIsObeyedAndNamed) {
  for (const std::string& sections :
       {fips_only, "providers = providers\n[providers]\nbase = base\n[base]\nactivate = 1\n"s}) {
    const Verdict verdict = with_configuration(sections);
    EXPECT_TRUE(verdict.survived());
    EXPECT_TRUE(mentions(verdict.error, "making the worker: OpenSSL could not"));
    EXPECT_TRUE(mentions(verdict.error, "/proc/self/fd/"));
  }
}

TEST(OpenSslConfiguration, DefaultsForOtherProtocolsDoNotApply) {
  for (const char* const line :
       {"MaxProtocol = TLSv1.2", "Protocol = -TLSv1.3", "Groups = ffdhe2048", "Ciphersuites = TLS_AES_256_GCM_SHA384",
        "CipherString = DEFAULT@SECLEVEL=4", "VerifyMode = Require", "RecordPadding = 16384", "NumTickets = 5"}) {
    EXPECT_TRUE(with_configuration("ssl_conf = ssl\n[ssl]\nsystem_default = tls\n[tls]\n"s + line + "\n").worked())
        << line;
  }
}

class ProgramsOpenSsl : public testing::Test {
 protected:
  void SetUp() override {
    if (!PRIVATE_OPENSSL) GTEST_SKIP() << "this build shares OpenSSL with the program";
  }

  static Options options() { return {.links = "tcp", .encrypt = true}; }

  // This also has OPENSSL_cleanup() run at exit.
  static void use_it() { SSL_CTX_free(SSL_CTX_new(TLS_method())); }

  static bool has_approved_digest() {
    EVP_MD* const digest = EVP_MD_fetch(nullptr, "SHA256", "fips=yes");
    const bool found = digest != nullptr;
    EVP_MD_free(digest);
    return found;
  }

  // Runs `program`, which must send one message to the address that it is given, and exit well.
  static void expect_a_message_from(const std::function<void(const std::string&)>& program) {
    Process child([&](Pipe& pipe) { program(pipe.read()); });
    const Process receiver([&](Pipe& pipe) {
      Worker worker(options());
      pipe.write(worker.address().str());
      EXPECT_EQ(worker.receive(tag, {}).timeout(stretched(20s)).wait().error, no_error);
      pipe.sync();
    });
    child.pipe.write(receiver.pipe.read());
    child.join();
    receiver.pipe.sync();
  }

  static void say_hello(const std::string& address) {
    Worker(options()).connect(address).send(tag, {}, {.until = Until::delivered}).get();
  }
};

// Its destructor is registered first, and so runs after OpenSSL's cleanup.
TEST_F(ProgramsOpenSsl, AStaticWorkerStillConnectsAndDeliversAtExit) {
  expect_a_message_from([](const std::string& address) {
    static struct Farewell {
      ~Farewell() { worker->connect(to).send(tag, {}, {.copy = true}).detach(); }
      std::optional<Worker> worker;
      std::string to;
    } farewell;
    use_it();
    farewell.worker.emplace(options());
    farewell.to = address;
  });
}

TEST_F(ProgramsOpenSsl, ItMayBeCleanedUpWhileWorkersLive) {
  expect_a_message_from([](const std::string& address) {
    use_it();
    const Worker earlier(options());
    OPENSSL_cleanup();
    say_hello(address);
  });
}

TEST_F(ProgramsOpenSsl, AWorkerMayBeLeftInHandshakesAtExit) {
  Process leaver([](Pipe& pipe) {
    std::atexit([] { std::this_thread::sleep_for(50ms); });  // after the cleanup
    use_it();
    static const Worker* const volatile left = new Worker(options());
    pipe.write(left->address().str());
    pipe.sync();
  });
  const std::string address = leaver.pipe.read();
  const Process dialler([&](Pipe& pipe) {
    Worker worker({.links = "tcp", .encrypt = true, .settings = {{"log", "off"}}});
    for (bool first = true; !pipe.readable(); first = false) {
      const Peer peer = worker.connect(address);
      const Outcome outcome = peer.send(tag, {}, {.until = Until::delivered}).wait();
      peer.abort();
      if (first) pipe.tell(outcome.error.value());
    }
  });
  EXPECT_EQ(dialler.pipe.hear<int>(), 0);
  leaver.pipe.sync();
  leaver.join();
  dialler.pipe.write("");
}

// OpenSSL refuses an allocator once it has allocated anything.
TEST_F(ProgramsOpenSsl, WeftDoesNotEvenStartIt) {
  expect_a_message_from([](const std::string& address) {
    say_hello(address);
    EXPECT_EQ(CRYPTO_set_mem_functions(nullptr, nullptr, nullptr), 1);
  });
}

TEST_F(ProgramsOpenSsl, ItsPropertiesAndItsErrorsAreItsOwn) {
  expect_a_message_from([](const std::string& address) {
    ASSERT_EQ(EVP_set_default_properties(nullptr, "provider=absent"), 1);
    ASSERT_EQ(EVP_MD_fetch(nullptr, "SHA256", nullptr), nullptr);
    const unsigned long error = ERR_peek_last_error();
    ASSERT_NE(error, 0U);
    say_hello(address);
    EXPECT_EQ(ERR_peek_last_error(), error);
  });
}

TEST_F(ProgramsOpenSsl, AProviderThatItHasStartedServesWeftToo) {
  expect_a_message_from([](const std::string& address) {
    configure_openssl(approved_only);
    ASSERT_TRUE(has_approved_digest());
    say_hello(address);
    EXPECT_TRUE(has_approved_digest());
  });
}

TEST_F(ProgramsOpenSsl, AProviderThatWeftHasStartedServesItToo) {
  expect_a_message_from([](const std::string& address) {
    configure_openssl(approved_only);
    const Worker earlier(options());
    EXPECT_TRUE(has_approved_digest());
    say_hello(address);
  });
}

// Another copy of Weft, or the program, may load a library from a descriptor that has the same number.
TEST_F(ProgramsOpenSsl, WeftsCopyOfAProviderDoesNotTakeTheNameOfADescriptor) {
  Process([](Pipe&) {
    configure_openssl(approved_only);
    const Worker worker(options());
    int copies = 0;
    const auto count = [](dl_phdr_info* object, std::size_t, void* sum) {
      const std::string_view name = object->dlpi_name;
      if (!name.starts_with("/proc/")) return 0;
      ++*static_cast<int*>(sum);
      EXPECT_NE(name, std::filesystem::path(name).lexically_normal().string());
      return 0;
    };
    dl_iterate_phdr(count, &copies);
    EXPECT_EQ(copies, 1);
  }).join();
}

// Nothing here demands fips=yes, so OpenSSL alone would go on with its default provider.
TEST_F(ProgramsOpenSsl, AProviderThatCannotBeCopiedIsNamedAndLeftToIt) {
  Process([](Pipe&) {
    configure_openssl("providers = providers\n" + approved_module);
    rlimit before{};
    checked(getrlimit(RLIMIT_FSIZE, &before), "getrlimit");
    const rlimit small{4096, before.rlim_max};
    for (int attempt = 0; attempt < 2; ++attempt) {
      std::string error;
      checked(setrlimit(RLIMIT_FSIZE, &small), "setrlimit");
      try {
        const Worker worker(options());
      } catch (const Error& thrown) {
        error = thrown.what();
      }
      checked(setrlimit(RLIMIT_FSIZE, &before), "setrlimit");
      EXPECT_TRUE(mentions(error, APPROVED_PROVIDER ": it is larger than RLIMIT_FSIZE"));
    }
    EXPECT_TRUE(has_approved_digest());
  }).join();
}

}  // namespace
}  // namespace weft::test
