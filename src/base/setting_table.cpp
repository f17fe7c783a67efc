// Every setting. `weft config --markdown` writes the table in docs/settings.md from it.
#include "base/settings.hpp"

namespace weft {
namespace {

using enum Setting::Type;

constexpr std::uint64_t kib = 1024;
constexpr std::uint64_t mib = kib * kib;
constexpr std::uint64_t gib = kib * mib;
constexpr std::uint64_t millisecond = 1'000'000;
constexpr std::uint64_t day = 86'400'000 * millisecond;

constexpr Setting table[] = {
    {"links", list, "", "The links to use, in order of preference. Empty: all that work here, fastest first."},
    {"listen", text, "",
     "The `host:port` to listen on. Empty: any port, open only to those who were given the worker's address."},
    {"interfaces", list, "", "The network interfaces to listen on and to name in the address. Empty: all."},
    {"secret", secret, "", "A text that all peers share. Workers with another one, or none, are refused."},
    {"open", flag, "no", "Admit anyone who dials `listen`, though it is not on loopback and there is no secret."},
    {"encrypt", flag, "no", "Encrypt what leaves the host, and refuse peers that do not."},
    {"peer_timeout", duration, "30s",
     "How long a peer may stay silent while something waits for it. It also bounds dialling and closing.",
     10 * millisecond, 365 * day, "inf"},
    {"log", choice, "warn", "What to write to standard error.", 0, 0, "off warn info debug"},
    {"eager_limit", size, "64KiB", "The largest tagged message that is sent without waiting for its receive.", 0,
     4 * mib},
    {"unexpected_limit", size, "256MiB",
     "Memory for messages that nobody has taken yet, shared by all peers, beyond a small floor for each.", 0,
     1024 * gib},
    {"copy_limit", size, "256MiB", "Memory for the payloads of sends with `copy` that have not left yet.", 0,
     1024 * gib},
    {"handshake_limit", count, "1024",
     "Connections that may be proving themselves at once. One more displaces the oldest.", 1, 1'000'000},
};

}  // namespace

std::span<const Setting> setting_table() { return table; }

}  // namespace weft
