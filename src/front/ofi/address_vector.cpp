// Implements AddressVector.
#include "front/ofi/address_vector.hpp"

#include <numeric>

#include "base/text.hpp"
#include "front/ofi/endpoint.hpp"

namespace weft::provider {
namespace {

const char* address_text(fid_av* handle, const void* address, char* buffer, std::size_t* room) {
  const Format format = behind<AddressVector>(handle).format;
  std::string text = "malformed";
  attempt([&] {
    const Name name = format.read(address);
    text = format.id == own_format ? format.contact(name).describe() : read_sockaddr(name.data(), name.size()).str();
  });
  copy_text(text, buffer, std::exchange(*room, text.size() + 1));
  return buffer;
}

fi_ops av_base_table = object_table(close_entry<AddressVector>);
fi_ops_av av_table = {
    .size = sizeof(fi_ops_av),
    .insert = Entry<&AddressVector::insert>::call,
    .insertsvc = Entry<&AddressVector::insert_service>::call,
    .insertsym = absent,
    .remove = Entry<&AddressVector::remove>::call,
    .lookup = Entry<&AddressVector::lookup>::call,
    .straddr = address_text,
    .av_set = absent,
};

}  // namespace

AddressVector::AddressVector(Domain& owner, fi_av_attr& attributes, void* context)
    : Object(owner.mutex, av_base_table, context),
      domain(use(owner)),
      format(owner.format),
      context_bits_(attributes.rx_ctx_bits),
      read_only_((attributes.flags & FI_READ) != 0) {
  if ((attributes.flags & ~(FI_SYMMETRIC | FI_READ)) != 0) {
    refuse(FI_ENOSYS, "fi_av_attr.flags is {:#x}; only FI_SYMMETRIC and FI_READ are supported", attributes.flags);
  }
  if (context_bits_ < 0 || context_bits_ > 32)
    refuse(FI_EINVAL, "fi_av_attr.rx_ctx_bits is {}, and not 0 to 32", context_bits_);
  if (read_only_ && attributes.name == nullptr) refuse(FI_EINVAL, "FI_READ needs an address vector with a name");
  if (attributes.type == FI_AV_UNSPEC) attributes.type = FI_AV_TABLE;
  ops = &av_table;
  if (attributes.name == nullptr) return;
  shared_.emplace(attributes.name, format, !read_only_);
  if (attributes.map_addr != nullptr) return;
  // Programs read there the numbers of the first `count` addresses.
  map_.resize(std::max<std::size_t>(attributes.count, 1));
  std::iota(map_.begin(), map_.end(), 0);
  attributes.map_addr = map_.data();
}

// The result holds nothing unless the vector is shared.
std::unique_lock<SharedNames> AddressVector::lock_and_refresh() {
  if (!shared_) return {};
  std::unique_lock lock(*shared_);
  shared_->read_changes([this](fi_addr_t number, const std::optional<Name>& name) {
    if (number >= names_.size() || names_[number] != name) set(number, name);
  });
  return lock;
}

void AddressVector::check_writable() const {
  if (read_only_) refuse(FI_EACCES, "the address vector was opened with FI_READ");
}

const Name& AddressVector::at(fi_addr_t address) const {
  if (address >= names_.size() || !names_[address]) refuse(FI_EINVAL, "{} is not in the address vector", address);
  return *names_[address];
}

fi_addr_t AddressVector::find(std::uint64_t worker) const {
  const auto found = by_worker_.lower_bound({worker, 0});
  return found != by_worker_.end() && found->first == worker ? found->second : FI_ADDR_NOTAVAIL;
}

// `number` is at most one beyond the table.
void AddressVector::set(fi_addr_t number, const std::optional<Name>& name) {
  const std::uint64_t worker = name ? format.contact(*name).worker : 0;
  if (number == names_.size()) names_.emplace_back();
  if (const std::optional<Name> former = std::exchange(names_[number], name)) {
    by_worker_.erase({format.contact(*former).worker, number});
    for (ActiveEndpoint* const endpoint : domain->endpoints()) endpoint->peers().forget(*this, number);
  }
  name ? void(free_.erase(number)) : void(free_.insert(number));
  if (worker != 0) by_worker_.emplace(worker, number);
}

fi_addr_t AddressVector::add(const Name& name) {
  const fi_addr_t number = free_.empty() ? names_.size() : *free_.begin();
  if (shared_) {
    format.contact(name);  // so that no other process sees a malformed one
    shared_->write(number, name);
  }
  set(number, name);
  return number;
}

int AddressVector::insert(const void* addresses, std::size_t count, fi_addr_t* numbers, std::uint64_t flags,
                          void* context) {
  check_flags("fi_av_insert", flags, FI_MORE | FI_SYNC_ERR);
  check_writable();
  const std::unique_lock lock = lock_and_refresh();
  int inserted = 0;
  for (std::size_t i = 0; i < count; ++i) {
    fi_addr_t number = FI_ADDR_NOTAVAIL;
    const int result =
        attempt([&] { number = add(format.read(static_cast<const std::byte*>(addresses) + (i * format.size()))); });
    if (result == 0) ++inserted;
    if (numbers != nullptr) numbers[i] = number;
    if ((flags & FI_SYNC_ERR) != 0) static_cast<int*>(context)[i] = -result;
  }
  return inserted;
}

int AddressVector::insert_service(const char* node, const char* service, fi_addr_t* number, std::uint64_t flags,
                                  void* context) {
  if (format.id == own_format) refuse(FI_EINVAL, "fi_av_insertsvc needs a domain whose addr_format is a sockaddr");
  return insert(name_of(look_up(node, service, format.family(), 0)).data(), 1, number, flags, context);
}

int AddressVector::remove(fi_addr_t* numbers, std::size_t count, std::uint64_t flags) {
  check_flags("fi_av_remove", flags, 0);
  check_writable();
  const std::unique_lock lock = lock_and_refresh();
  for (const fi_addr_t address : std::span(numbers, count)) {
    const fi_addr_t number = number_of(address);
    at(number);
    if (shared_) shared_->write(number, {});
    set(number, {});
  }
  return 0;
}

int AddressVector::lookup(fi_addr_t number, void* address, std::size_t* room) {
  refresh();
  format.write(at(number_of(number)), address, room);  // here a short buffer is no error
  return 0;
}

}  // namespace weft::provider
