// Settings and addresses as people type, paste and mount them.
#include <fmt/format.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/selection.hpp"
#include "base/settings.hpp"
#include "deploying/support.hpp"
#include "link/link.hpp"

namespace weft::test {
namespace {

class MountedFile {
 public:
  explicit MountedFile(std::string_view text)
      : fd_("memfd_create", [] { return memfd_create("mounted", MFD_CLOEXEC); }) {
    checked(write(fd_.get(), text.data(), text.size()), "write");
  }
  std::string path() const { return fmt::format("/proc/self/fd/{}", fd_.get()); }

 private:
  Fd fd_;
};

TEST(TypedSettings, QuotesAndInvisibleCharactersAreIgnored) {
  const std::array<const char*, 3> cases[] = {{"links", "\"shm,tcp\"\r", "shm,tcp"},
                                              {"links", "'shm', 'tcp'", "shm,tcp"},
                                              {"links", "\ufeffshm,\u00a0tcp\u200b", "shm,tcp"},
                                              {"peer_timeout", "\u201c5\u202fs\u201d", "5s"},
                                              {"encrypt", "'true'\r\n", "yes"},
                                              {"ports", "7400 \u2013 7402;7403", "7400-7403"},
                                              {"listen", " \"127.0.0.1:7400\"\u00a0", "127.0.0.1:7400"}};
  for (const auto& [name, typed, meant] : cases) EXPECT_EQ(Settings({.settings = {{name, typed}}}).text(name), meant);
}

TEST(TypedSettings, AddressesAreReadAsTheyArePasted) {
  const std::string whole = Worker().address().str();
  const std::string wrapped = whole.substr(0, 30) + "\r\n" + whole.substr(30);
  for (const std::string& pasted : {"\ufeff" + whole + "\r\n", '"' + whole + '"', wrapped}) {
    EXPECT_EQ(Address(pasted).str(), whole);
  }
  EXPECT_EQ(Address("'tcp://127.0.0.1:7400'\u00a0").str(), "127.0.0.1:7400");
}

TEST(TypedSettings, TheEnvironmentIsReadAsEnvFilesAndKubernetesFillIt) {
  const Process fresh([](Pipe&) {
    setenv("WEFT_PEER_TIMEOUT", "\"\"", 1);
    setenv("WEFT_SERVICE_HOST", "10.96.0.7", 1);
    setenv("WEFT_PORT", "tcp://10.96.0.7:7400", 1);
    setenv("WEFT_CACHE_PORT_7400_TCP_PROTO", "tcp", 1);
    EXPECT_EQ(logged_by([] { EXPECT_EQ(Settings().text("peer_timeout"), "30s"); }), "");
    setenv("\ufeffWEFT_LINKS", "tcp", 1);
    setenv("WEFT_PORT", "7400", 1);
    const std::string log = logged_by([] { Settings(); });
    for (const char* part : {"did you mean WEFT_LINKS", "did you mean WEFT_PORTS"}) EXPECT_TRUE(mentions(log, part));
  });
}

TEST(TypedSettings, LinksArePickedAndExcluded) {
  const auto picked = [](const std::string& links) {
    std::string names;
    for (const LinkType* link : allowed_links(Settings({.links = links}))) names += std::string(link->name) + " ";
    return names;
  };
  for (const char* links : {"^rc,ud,ugni", "^rc,^ud,^UGNI", "^ rc ud ugni", "shm,tcp,u*,^ud,^ugni"}) {
    EXPECT_EQ(picked(links), "shm tcp udp ") << links;
  }
  EXPECT_EQ(picked("all"), picked(""));
  EXPECT_EQ(picked("udp,*,^ud"), "udp shm rc tcp ugni ");
  EXPECT_EQ(picked("self"), "");
  EXPECT_TRUE(mentions(thrown([&] { picked("^tpc"); }).text, "did you mean tcp"));
  for (const char* bad : {"^", "^*", "x*", "tc", "tcp,^tcp"}) {
    EXPECT_EQ(thrown([&] { picked(bad); }).code, Errc::invalid_argument) << bad;
  }
}

TEST(TypedSettings, ADeviceStandsForItsPorts) {
  const std::vector<Selection::Item> ports{{"mlx5_1:1"}, {"mlx5_1:2"}, {"mlx5_10:1"}, {"rxe0:1"}};
  const auto picked = [&](const Strings& words) { return Selection("a test", words).pick(ports); };
  using Positions = std::vector<std::size_t>;
  EXPECT_EQ(picked({"mlx5_1"}), (Positions{0, 1}));
  EXPECT_EQ(picked({"^mlx5_1"}), (Positions{2, 3}));
  EXPECT_EQ(picked({"mlx5", "^mlx5_1:1"}), (Positions{1, 2}));
  EXPECT_EQ(picked({"rxe?", "mlx5_*:2"}), (Positions{3, 1}));
}

TEST(Secrets, AMountedOneEqualsATypedOne) {
  const MountedFile file("\ufeffword\r\n");
  const Worker server({.settings = {{"secret_file", file.path()}, {"log", "off"}}});
  EXPECT_EQ(link_to(server.address(), {.secret = "word"}), "shm");
  EXPECT_TRUE(mentions(link_to(server.address()), "secret"));
}

TEST(Secrets, AFileThatGivesNoneIsAnError) {
  const MountedFile empty("\n"), huge(std::string(5000, 'x')), good("word");
  for (const SettingMap& settings :
       {SettingMap{{"secret_file", empty.path()}}, SettingMap{{"secret_file", huge.path()}},
        SettingMap{{"secret_file", "/absent"}}, SettingMap{{"secret_file", good.path()}, {"secret", "word"}}}) {
    const Thrown error = failure_to_start(settings);
    EXPECT_EQ(error.code, Errc::invalid_argument);
    EXPECT_TRUE(mentions(error.text, "WEFT_SECRET_FILE"));
  }
}

// Released peers use every byte of theirs.
TEST(Secrets, AnUntidyOneIsKeptAndEarnsAWarningThatDoesNotShowIt) {
  for (const char* secret : {"sesame\n", "\"sesame\""}) {
    const std::string log = logged_by([&] { EXPECT_EQ(Settings({.secret = secret}).text("secret"), secret); });
    EXPECT_TRUE(mentions(log, "WEFT_SECRET_FILE"));
    EXPECT_FALSE(mentions(log, "sesame"));
  }
}

}  // namespace
}  // namespace weft::test
