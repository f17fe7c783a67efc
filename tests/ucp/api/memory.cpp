// Mapped and allocated memory, and its keys.
#include "front/ucp/ucx.hpp"
#include "support/system.hpp"
#include "ucp/api/rig.hpp"

namespace weft::test::ucx {
namespace {

using UcpMemory = Connected;
OVER_LINKS(UcpMemory);

ucp_mem_map_params_t allocation_at(std::span<std::byte> bytes) {
  ucp_mem_map_params_t params = mapping(bytes);
  params.field_mask |= UCP_MEM_MAP_PARAM_FIELD_FLAGS;
  params.flags = UCP_MEM_MAP_ALLOCATE | UCP_MEM_MAP_FIXED;
  return params;
}

TEST_P(UcpMemory, AMappingHasExactlyItsBytesAndTakesAdvice) {
  Data storage(1000);
  const auto bytes = std::span(storage).subspan(3, 500);
  const Memory memory(far.context, mapping(bytes));
  EXPECT_EQ(memory.bytes().data(), bytes.data());
  EXPECT_EQ(memory.bytes().size(), bytes.size());
  EXPECT_LE(memory.packed_key().size(), 1024U) << "Open MPI 4.1 has no more room";
  ucp_mem_advise_params_t advice{
      UCP_MEM_ADVISE_PARAM_FIELD_ADDRESS | UCP_MEM_ADVISE_PARAM_FIELD_LENGTH | UCP_MEM_ADVISE_PARAM_FIELD_ADVICE,
      bytes.data(), bytes.size(), UCP_MADV_WILLNEED};
  EXPECT_EQ(ucp_mem_advise(far.context, memory, &advice), UCS_OK);
}

TEST_P(UcpMemory, NoBytesCanBeMappedPackedAndAccessed) {
  for (const auto& params : {mapping({}), allocation(0)}) {
    const Memory memory(far.context, params);
    const Key key(out, memory.packed_key());
    EXPECT_EQ(Call().put(out, {}, 0, key).wait(), UCS_OK);
    EXPECT_EQ(Call().get(out, {}, 0, key).wait(), UCS_OK);
  }
}

TEST_P(UcpMemory, EveryWorkerOfItsContextServesItEvenALaterOne) {
  const Context context;
  Data storage(8);
  const Memory allocated(context, allocation(8)), mapped(context, mapping(storage));
  for (std::uint64_t round = 0; round < 2; ++round) {
    const Worker first(context), second(context);
    for (const Memory* memory : {&allocated, &mapped}) {
      std::uint64_t expected = 2 * round;
      for (const Worker* worker : {&first, &second}) {
        const Endpoint to(near, *worker);
        const Key key(to, memory->packed_key());
        std::uint64_t before = 9;
        EXPECT_EQ(Call().atomic(to, UCP_ATOMIC_OP_ADD, 1UL, memory->base(), key, &before).wait(), UCS_OK);
        EXPECT_EQ(before, expected++);
      }
    }
  }
}

TEST_P(UcpMemory, AFixedAllocationIsWhereItWasAskedFor) {
  const std::span<std::byte> wanted = Pages(mib).bytes();  // they are free again
  const Memory memory(far.context, allocation_at(wanted));
  ASSERT_EQ(memory.bytes().data(), wanted.data());
  const Key key(out, memory.packed_key());
  ASSERT_EQ(Call().put(out, pattern(mib, 1), memory.base(), key).wait(), UCS_OK);
  ASSERT_EQ(out.flush(), UCS_OK);
  EXPECT_TRUE(has_pattern(peek(far, wanted), 1));
}

TEST_P(UcpMemory, APointerReachesOnlyAllocatedMemoryAndOnlyOverSharedMemory) {
  Data storage(4096);
  const Memory allocated(far.context, allocation(mib)), mapped(far.context, mapping(storage));
  const Key key(out, allocated.packed_key());
  void* pointer = nullptr;
  EXPECT_EQ(ucp_rkey_ptr(Key(out, mapped.packed_key()), mapped.base(), &pointer), UCS_ERR_UNREACHABLE);
  const ucs_status_t status = ucp_rkey_ptr(key, allocated.base() + 100, &pointer);
  ASSERT_EQ(status, GetParam() == "shm" ? UCS_OK : UCS_ERR_UNREACHABLE);
  if (status != UCS_OK) return;
  fill({static_cast<std::byte*>(pointer), mib - 100}, 1);
  EXPECT_TRUE(has_pattern(allocated.bytes().subspan(100), 1));
  ASSERT_EQ(out.close(), UCS_OK);
  EXPECT_EQ(*static_cast<std::byte*>(pointer), allocated.bytes()[100]) << "it lasts as long as the key";
}

TEST_P(UcpMemory, AKeyThatWasUnpackedWhileItsClientConnectedGivesAPointer) {
  const Memory memory(far.context, allocation(4096));
  Listener listener(far);
  const Endpoint client(near, to_listener(listener.place()));
  const Key early(client, memory.packed_key());
  const Worker other(far.context);
  const Endpoint server(other, from_request(listener.next()));
  ucx::settle(client, other);
  void* pointer = nullptr;
  EXPECT_EQ(ucp_rkey_ptr(early, memory.base(), &pointer), GetParam() == "shm" ? UCS_OK : UCS_ERR_UNREACHABLE);
}

TEST_P(UcpMemory, KeysAreEqualOnlyForTheSameMemory) {
  const Memory first(far.context, allocation(8)), second(far.context, allocation(8));
  const ucp_memh_pack_params_t plain{};
  void* buffer = nullptr;
  std::size_t size = 0;
  ASSERT_EQ(ucp_memh_pack(first, &plain, &buffer, &size), UCS_OK);
  const Key again(out, {static_cast<const char*>(buffer), size});
  const std::uint64_t no_fields = 0;
  ucp_memh_buffer_release(buffer, reinterpret_cast<const ucp_memh_buffer_release_params_t*>(&no_fields));
  const Key one(out, first.packed_key()), other(out, second.packed_key());
  const auto compare = [&](ucp_rkey_h left, ucp_rkey_h right) {
    const ucp_rkey_compare_params_t params{};
    int result = 9;
    EXPECT_EQ(ucp_rkey_compare(near, left, right, &params, &result), UCS_OK);
    return result;
  };
  EXPECT_EQ(compare(one, again), 0);
  EXPECT_LT(compare(one, other) * compare(other, one), 0);
}

TEST_P(UcpMemory, WhatPeersMayOnlyReadCannotBeWritten) {
  Data storage(4096);
  for (ucp_mem_map_params_t params : {mapping(storage), allocation(4096)}) {
    params.field_mask |= UCP_MEM_MAP_PARAM_FIELD_PROT;
    params.prot = UCP_MEM_MAP_PROT_LOCAL_READ | UCP_MEM_MAP_PROT_LOCAL_WRITE | UCP_MEM_MAP_PROT_REMOTE_READ;
    const Memory memory(far.context, params);
    poke(far, memory.bytes(), pattern(4096, 1));
    const Key key(out, memory.packed_key());
    Data room(4096);
    EXPECT_EQ(Call().get(out, room, memory.base(), key).wait(), UCS_OK);
    EXPECT_TRUE(has_pattern(room, 1));
    const std::uint64_t word = 0;
    const ucs_status_t put = ucp_put(out, &word, sizeof word, memory.base(), key);
    const ucs_status_t flush = out.flush();
    EXPECT_TRUE(put == UCS_ERR_REJECTED || flush == UCS_ERR_REJECTED) << put << " and " << flush;
    EXPECT_TRUE(has_pattern(peek(far, memory.bytes()), 1));
  }
}

TEST_P(UcpMemory, AKeyReachesNothingOnceItsMemoryIsUnmapped) {
  const Pages pages(4096);
  std::optional<Memory> memory(std::in_place, far.context, mapping(pages.bytes()));
  const std::uint64_t base = memory->base();
  const Key key(out, memory->packed_key());
  std::uint64_t word = 0;
  ASSERT_EQ(Call().get(out, word, base, key).wait(), UCS_OK);
  memory.reset();
  pages.revoke();
  EXPECT_EQ(Call().get(out, word, base, key).wait(), UCS_ERR_REJECTED);
  settle();
}

TEST_P(UcpMemory, AllocationsAreReturnedByBothSides) {
  const auto round = [&] {
    const Memory memory(far.context, allocation(mib));
    const Key key(out, memory.packed_key());
    void* pointer = nullptr;
    ucp_rkey_ptr(key, memory.base(), &pointer);
    EXPECT_EQ(Call().put(out, 1, memory.base(), key).wait(), UCS_OK);
    EXPECT_EQ(out.flush(), UCS_OK);
  };
  round();
  settle();
  const auto before = std::pair(shared_mappings().size(), open_descriptors());
  for (int i = 0; i < 100; ++i) round();
  until([&] { return std::pair(shared_mappings().size(), open_descriptors()) <= before; });
}

}  // namespace
}  // namespace weft::test::ucx
