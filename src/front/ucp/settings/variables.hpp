// UCX's variables as text: where they come from, and which of several wins.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace weft::ucp {

struct UcxVariable {
  enum class Source : std::uint8_t { file, environment, prefixed, program };  // weakest first

  std::string word() const;  // the value in lower case

  std::string name;   // in full, and with its file, for messages
  std::string value;  // without blanks or quotes around it
  Source source = Source::environment;
};

// "a,b" allows only these, and "^a,b" all but these.
struct AllowList {
  explicit AllowList(const UcxVariable& variable);  // refuses a ^ that stands alone, or later in the list

  bool negated = false;
  std::vector<std::string> words;  // in lower case; none for "all"
};

// Keys are in upper case, and without "UCX_". An empty variable is unset.
class UcxVariables {
 public:
  void read_file(const std::string& path);  // lines of UCX_NAME=value; a missing file is ignored
  void read_standard_files();               // each ucx.conf that is where UCX looks, and can be read
  void read_environment(std::string_view prefix);
  void set(std::string_view name, std::string_view value);

  const UcxVariable* find(const std::string& key) const;
  // Of several keys for one setting, that from the strongest source, and then the first.
  const UcxVariable* find(std::span<const std::string> keys) const;
  const std::map<std::string, UcxVariable>& all() const { return variables_; }

 private:
  void take(std::string_view assignment, std::string_view prefix, UcxVariable::Source source,
            std::string_view place = "");

  std::map<std::string, UcxVariable> variables_;
};

}  // namespace weft::ucp
