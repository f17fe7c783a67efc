// Implements SharedNames. The file is the header, and then a name for each place; a free one is all zeros.
#include "front/ofi/shared_names.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/scope_exit.hpp"

namespace weft::provider {
namespace {

// The file's bytes that are locked. Each user holds a shared lock on `presence`, which ends with its process.
enum class Byte : off_t { presence, exclusion };

bool set_lock(const Fd& file, Byte byte, short type, bool waits) {
  struct flock range{.l_type = type, .l_whence = SEEK_SET, .l_start = static_cast<off_t>(byte), .l_len = 1};
  while (fcntl(file.get(), waits ? F_OFD_SETLKW : F_OFD_SETLK, &range) != 0) {
    if (errno != EINTR) return false;
  }
  return true;
}

// Needs the exclusion.
bool is_alone(const Fd& file) { return set_lock(file, Byte::presence, F_WRLCK, false); }

struct stat status_of(const Fd& file) {
  struct stat status{};
  if (fstat(file.get(), &status) != 0) fail_errno("fstat");
  return status;
}

std::string path_for(std::string_view name) {
  constexpr std::size_t longest = 100;
  if (name.size() > longest) refuse(FI_EINVAL, "fi_av_attr.name has more than {} bytes", longest);
  return fmt::format("/weft-av1-{}-{:02x}", geteuid(), fmt::join(std::as_bytes(std::span(name)), ""));
}

}  // namespace

void SharedNames::Unmap::operator()(Header* header) const { munmap(header, sizeof *header); }

void SharedNames::open_and_lock(bool may_create) {
  do {
    file_ = Fd([&] { return shm_open(path_.c_str(), O_RDWR | (may_create ? O_CREAT : 0), S_IRUSR | S_IWUSR); });
    if (!file_) refuse(errno, "the shared address vector {} cannot be opened: {}", path_, errno_text(errno));
    const struct stat status = status_of(file_);
    if (status.st_uid != geteuid() || (status.st_mode & (S_IRWXG | S_IRWXO)) != 0) {
      refuse(FI_EACCES, "the shared address vector {} is open to other users", path_);
    }
    lock();
  } while (status_of(file_).st_nlink == 0);  // its last user has removed it meanwhile
}

SharedNames::SharedNames(std::string_view name, Format format, bool may_create) : path_(path_for(name)) {
  open_and_lock(may_create);
  const ScopeExit release([this] { unlock(); });
  const bool first = is_alone(file_);
  ScopeExit remove([&] { first ? void(shm_unlink(path_.c_str())) : void(); });
  if (first && !may_create) refuse(FI_ENOENT, "no process has the address vector \"{}\" open", printable(name));
  // Allocating it now keeps a full file system from raising SIGBUS later.
  if (first && (ftruncate(file_.get(), 0) != 0 || fallocate(file_.get(), 0, 0, sizeof(Header)) != 0))
    fail_errno("fallocate");
  void* const memory = mmap(nullptr, sizeof(Header), PROT_READ | PROT_WRITE, MAP_SHARED, file_.get(), 0);
  if (memory == MAP_FAILED) fail_errno("mmap");
  // A forked child that kept the mapping would keep the locks.
  madvise(memory, sizeof(Header), MADV_DONTFORK);
  header_.reset(static_cast<Header*>(memory));
  if (first) header_->format = format.id;
  if (header_->format != format.id)
    refuse(FI_EINVAL, "the address vector \"{}\" has another addr_format", printable(name));
  if (!set_lock(file_, Byte::presence, F_RDLCK, false)) fail_errno("fcntl");
  remove.release();
}

SharedNames::~SharedNames() {
  if (generation_ != fork_generation()) {
    std::ignore = header_.release();  // it is not mapped here
    return;
  }
  if (set_lock(file_, Byte::exclusion, F_WRLCK, true) && is_alone(file_)) shm_unlink(path_.c_str());
}

void SharedNames::lock() {
  if (!set_lock(file_, Byte::exclusion, F_WRLCK, true)) fail_errno("fcntl");
}

void SharedNames::unlock() noexcept { set_lock(file_, Byte::exclusion, F_UNLCK, false); }

void SharedNames::read_changes(const std::function<void(fi_addr_t, const std::optional<Name>&)>& visit) {
  if (!has_changed()) return;
  std::vector<Name> names((static_cast<std::size_t>(status_of(file_).st_size) - sizeof(Header)) / sizeof(Name));
  const std::size_t size = names.size() * sizeof(Name);
  if (pread(file_.get(), names.data(), size, sizeof(Header)) != static_cast<ssize_t>(size)) fail_errno("pread");
  for (fi_addr_t number = 0; number < names.size(); ++number) {
    visit(number, names[number] != Name{} ? std::optional(names[number]) : std::nullopt);
  }
  changes_seen_ = header_->changes.load(std::memory_order_relaxed);
}

// The count rises first, so that the others read the table even if this process ends in between.
void SharedNames::write(fi_addr_t number, const std::optional<Name>& name) {
  changes_seen_ = header_->changes.fetch_add(1, std::memory_order_relaxed) + 1;
  const Name bytes = name.value_or(Name{});
  const auto offset = static_cast<off_t>(sizeof(Header) + (number * sizeof bytes));
  if (pwrite(file_.get(), bytes.data(), sizeof bytes, offset) != sizeof bytes) fail_errno("pwrite");
}

}  // namespace weft::provider
