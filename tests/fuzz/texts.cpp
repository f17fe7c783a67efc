// The parsers with no state. What they accept must read back the same, and a refusal must be a printable Error.
#include "base/settings.hpp"
#include "connect/address.hpp"
#include "fuzz/targets.hpp"
#include "rdma/address.hpp"

namespace weft::fuzz {
namespace {

template <class Parse>
auto unless_refused(Parse parse) -> std::optional<decltype(parse())> {
  try {
    return parse();
  } catch (const Error& error) {
    const std::string_view text = error.what();
    require(std::ranges::none_of(text, [](unsigned char letter) { return letter < ' '; }), "an error is one line");
    return std::nullopt;
  }
}

}  // namespace

void address(ConstSpan bytes) {
  for (const std::optional<Contact>& contact : {unless_refused([&] { return Contact::parse(Input(bytes).text()); }),
                                                unless_refused([&] { return Contact::from_bytes(bytes); })}) {
    if (!contact) continue;
    require(Contact::parse(contact->str()).str() == contact->str(), "an address reads back");
    if (contact->worker == 0) continue;
    require(Contact::from_bytes(contact->fixed()).token == contact->token, "the fixed form keeps the token");
  }
}

// The first byte picks a setting.
void settings(ConstSpan bytes) {
  Input input(bytes);
  const Setting& setting = setting_table()[input.byte() % setting_table().size()];
  const std::string text(input.text());
  if (const auto value = unless_refused([&] { return parse_setting(setting, text, "a test"); })) {
    const Settings::Value again = parse_setting(setting, value->text, "a test");
    require(again.text == value->text && again.number == value->number, "a setting's clean form reads back");
  }
  if (text.size() < 32) unless_refused([&] { return Settings({.settings = {{text, "1"}}}); });
}

#if WEFT_HAVE_VERBS
void device_address(ConstSpan bytes) {
  Reader reader(bytes);
  const auto address = unless_refused([&] { return rdma::DeviceAddress::unpack(reader); });
  if (!address) return;
  Writer writer;
  address->pack(writer);
  const Buffer packed = writer.take();
  Reader again(packed);
  require(rdma::DeviceAddress::unpack(again) == *address && again.rest().empty(), "a device address reads back");
  require(!address->str().empty(), "a device address can be shown");
}
#endif

}  // namespace weft::fuzz
