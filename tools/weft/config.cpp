// weft config
#include <algorithm>

#include "base/error.hpp"
#include "base/settings.hpp"
#include "commands.hpp"
#include "json.hpp"
#include "startup.hpp"

namespace weft::tool {
namespace {

std::string shown_value(const Setting& setting, const Settings& settings) {
  const std::string& text = settings.text(setting.name);
  return setting.type == Setting::Type::secret && !text.empty() ? "(hidden)" : text;
}

std::string source_of(const Setting& setting, const Settings& settings) {
  return settings[setting.name].source == Settings::Source::fallback ? "default" : "environment";
}

void print_markdown() {
  fmt::print("| Variable | Default | Accepts | Meaning |\n|---|---|---|---|\n");
  for (const Setting& setting : setting_table()) {
    const std::string fallback = setting.fallback.empty() ? "empty" : fmt::format("`{}`", setting.fallback);
    fmt::print("| `{}` | {} | {} | {} |\n", setting.variable(), fallback, setting.range(), setting.help);
  }
}

Record record_of_settings(const Settings& settings) {
  std::vector<Record> records;
  for (const Setting& setting : setting_table()) {
    records.push_back({{"name", setting.name},
                       {"variable", setting.variable()},
                       {"type", setting.type_name()},
                       {"value", shown_value(setting, settings)},
                       {"source", source_of(setting, settings)},
                       {"default", setting.fallback},
                       {"range", setting.range()},
                       {"help", setting.help}});
  }
  return {{"settings", records}};
}

void print_text(const Settings& settings) {
  std::size_t width = 0;
  for (const Setting& setting : setting_table()) width = std::max(width, setting.name.size());
  const auto print_row = [&](std::string_view name, std::string_view value, std::string_view source,
                             std::string_view range) {
    fmt::print("{:{}}  {:14}  {:11}  {}\n", name, width, value, source, range);
  };
  print_row("setting", "value", "source", "accepts");
  for (const Setting& setting : setting_table()) {
    const std::string value = shown_value(setting, settings);
    print_row(setting.name, value.empty() ? "-" : printable(value), source_of(setting, settings), setting.range());
  }
  fmt::print("\nSet one with WEFT_ and its name in capitals. `weft config --markdown` says what each means.\n");
}

}  // namespace

void show_config(Format format) {
  if (format == Format::markdown) {
    print_markdown();
    return;
  }
  const Settings settings;
  const std::optional<Error> obstacle = obstacle_to_start(settings);
  if (format == Format::json) return finish_json(record_of_settings(settings), obstacle);
  print_text(settings);
  if (obstacle) throw Error(*obstacle);
}

}  // namespace weft::tool
