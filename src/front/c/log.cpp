// weft_on_log(), over weft::on_log().
#include <fmt/format.h>

#include "front/c/callback.hpp"
#include "weft/weft.hpp"

using namespace weft;
using namespace weft::c;

weft_status weft_on_log(weft_log_callback callback, void* context, weft_drop drop) {
  return guarded(__func__, [&] {
    Callback given(callback, context, drop);
    if (!given) return on_log({});
    on_log([sink = std::shared_ptr(std::move(given).kept("callback"))](LogLevel level, std::string_view line) {
      fmt::basic_memory_buffer<char, 1024> text;
      text.append(line);
      text.push_back('\0');
      (*sink)(static_cast<weft_log_level>(level), text.data());
    });
  });
}
