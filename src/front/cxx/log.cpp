// weft::on_log(), translated onto the log's sink.
#include "base/log.hpp"

#include "weft/weft.hpp"

namespace weft {

void on_log(std::function<void(LogLevel, std::string_view)> callback) {
  if (!callback) return set_log_sink({});
  set_log_sink([callback = std::move(callback)](Log::Level level, std::string_view line) {
    const LogLevel unless_warning = level == Log::Level::info ? LogLevel::info : LogLevel::debug;
    callback(level == Log::Level::warn ? LogLevel::warn : unless_warning, line);
  });
}

}  // namespace weft
