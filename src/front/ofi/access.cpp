// FI_RMA and FI_ATOMIC. Each of them completes when it has taken effect at the peer, whatever level is asked for.
#include "front/ofi/endpoint.hpp"

namespace weft::provider {
namespace {

constexpr std::uint64_t access_flags = transmit_flags | FI_FENCE | FI_MORE;

// ---- Atomics' types and operations

// By fi_op, and by fi_datatype.
constexpr std::array opcodes = {Opcode::min,
                                Opcode::max,
                                Opcode::add,
                                Opcode::multiply,
                                Opcode::logical_or,
                                Opcode::logical_and,
                                Opcode::bit_or,
                                Opcode::bit_and,
                                Opcode::logical_xor,
                                Opcode::bit_xor,
                                Opcode::load,
                                Opcode::exchange,
                                Opcode::swap_equal,
                                Opcode::swap_not_equal,
                                Opcode::swap_less_equal,
                                Opcode::swap_less,
                                Opcode::swap_greater_equal,
                                Opcode::swap_greater,
                                Opcode::swap_masked};
constexpr std::array word_types = {WordType::i8,  WordType::u8,  WordType::i16, WordType::u16, WordType::i32,
                                   WordType::u32, WordType::i64, WordType::u64, WordType::f32, WordType::f64};
static_assert(opcodes.size() == FI_MSWAP + 1 && word_types.size() == FI_DOUBLE + 1);

std::optional<AtomicCall> translate(fi_datatype type, fi_op operation, std::uint64_t family) {
  const auto type_index = static_cast<std::size_t>(type);
  const auto operation_index = static_cast<std::size_t>(operation);
  if (type_index >= word_types.size() || operation_index >= opcodes.size()) return {};
  const AtomicCall call{opcodes[operation_index], word_types[type_index]};
  if (!call.valid() || call.compares() != (family == FI_COMPARE_ATOMIC)) return {};
  if (call.opcode == Opcode::load && family != FI_FETCH_ATOMIC) return {};
  return call;
}

std::size_t words_in(std::span<const fi_ioc> vector) {
  std::size_t words = 0;
  for (const fi_ioc& piece : vector) words += piece.count;
  return words;
}

// The words of `vector` in one piece, for which `room` may be used.
const void* gathered(std::span<const fi_ioc> vector, const AtomicCall& call, Buffer& room) {
  if (words_in(vector) != call.count) refuse(FI_EINVAL, "an atomic's vectors differ in length");
  if (vector.size() == 1) return vector[0].addr;
  for (const fi_ioc& piece : vector) {
    const auto* const start = static_cast<const std::byte*>(piece.addr);
    room.insert(room.end(), start, start + (piece.count * call.word_size()));
  }
  return room.data();
}

}  // namespace

int query_atomic(fi_datatype type, fi_op operation, fi_atomic_attr* attributes, std::uint64_t flags) {
  if (flags != 0 && flags != FI_FETCH_ATOMIC && flags != FI_COMPARE_ATOMIC) return -FI_EOPNOTSUPP;
  const std::optional<AtomicCall> call = translate(type, operation, flags);
  if (!call) return -FI_EOPNOTSUPP;
  *attributes = {.count = max_atomic_bytes / call->word_size(), .size = call->word_size()};
  return 0;
}

// An atomic's former values, on their way to several buffers.
struct ActiveEndpoint::Scatter {
  ActiveEndpoint& endpoint;
  Buffer values;
  std::vector<iovec> pieces{};
};

const CallbackType ActiveEndpoint::scatter_listener = {
    [](Operation& operation, void* context) {
      const std::unique_ptr<Scatter> scatter(static_cast<Scatter*>(context));
      if (operation.error == no_error) Cursor(scatter->pieces).copy_in(scatter->values.data(), scatter->values.size());
      scatter->endpoint.transferred(operation);
    },
    [](void* context) { delete static_cast<Scatter*>(context); }};

ssize_t ActiveEndpoint::apply(const AtomicRequest& request, const Post& post) {
  check_enabled();
  check_flags("an atomic", post.flags, access_flags);
  std::optional<AtomicCall> call = translate(request.type, request.operation, request.family);
  if (!call) refuse(FI_EOPNOTSUPP, "that atomic operation is not supported on that datatype");
  const bool fetches = request.family != 0;
  const std::size_t words = words_in(fetches ? request.results : request.operands);
  const std::size_t limit = max_atomic_bytes / call->word_size();
  if (words == 0 || words > limit) refuse(FI_EMSGSIZE, "an atomic has {} words; it may have 1 to {}", words, limit);
  call->count = static_cast<std::uint32_t>(words);
  Buffer operands;
  Buffer comparands;
  if (call->opcode != Opcode::load) call->operand = gathered(request.operands, *call, operands);
  if (call->compares()) call->compare = gathered(request.comparands, *call, comparands);
  std::unique_ptr<Scatter> scatter;
  if (request.results.size() > 1) {
    scatter = std::make_unique<Scatter>(*this, Buffer(call->size()));
    for (const fi_ioc& piece : request.results)
      scatter->pieces.push_back({piece.addr, piece.count * call->word_size()});
  }
  if (fetches) call->before = scatter ? scatter->values.data() : request.results[0].addr;

  const Engine::Scope scope(engine());
  Session& session = destination(post);
  Operation* operation = session.atomic(request.key, false, request.offset, *call);
  const std::uint64_t kind = FI_ATOMIC | (fetches ? FI_READ : FI_WRITE);
  if (!scatter) {
    track(operation, post, kind);
    return 0;
  }
  if (operation == nullptr) operation = &engine().finished_event(session.ref());
  operation->user = fields_for(post, kind);
  follow(*operation, scatter_listener, scatter.release());
  return 0;
}

ssize_t ActiveEndpoint::read(Pieces buffers, const fi_rma_iov& remote, const Post& post) {
  check_enabled();
  check_flags("a read", post.flags, access_flags);
  const Extent extent{remote.addr, remote.len};
  const Engine::Scope scope(engine());
  track(destination(post).get({remote.key, {&extent, 1}}, buffers), post, FI_RMA | FI_READ);
  return 0;
}

ssize_t ActiveEndpoint::write(Pieces buffers, const fi_rma_iov& remote, const Post& post) {
  check_enabled();
  check_flags("a write", post.flags, access_flags | FI_REMOTE_CQ_DATA);
  const bool injects = (post.flags & FI_INJECT) != 0;
  if (injects) check_injected(remote.len);
  const Extent extent{remote.addr, remote.len};
  const Notice notice{Space::active, static_cast<std::uint64_t>(Handler::written), post.data};
  const Target target{remote.key, {&extent, 1}, false, (post.flags & FI_REMOTE_CQ_DATA) != 0 ? &notice : nullptr};
  const Engine::Scope scope(engine());
  Operation* const put = destination(post).put(target, buffers, injects ? PutMode::copy_delivered : PutMode::delivered);
  if (lacked_memory(put)) return -FI_EAGAIN;
  track(put, post, FI_RMA | FI_WRITE);
  return 0;
}

// ---- The tables

namespace {

Post plain_post(fid_ep* handle, fi_addr_t peer, void* context) {
  return {peer, context, endpoint_of(handle).transmit.flags()};
}

template <class Message>
Post post_of(fid_ep* handle, const Message& message, std::uint64_t flags) {
  if (message.rma_iov_count != 1) refuse(FI_EINVAL, "{} remote ranges; rma_iov_limit is 1", message.rma_iov_count);
  return {message.addr, message.context, endpoint_of(handle).transmit.flags(flags), message.data};
}

template <auto Method>
struct Transfer {
  static ssize_t start(fid_ep* handle, Pieces buffers, std::uint64_t offset, std::uint64_t key, const Post& post) {
    return Entry<Method>::call(handle, buffers, {offset, total_size(buffers), key}, post);
  }
  template <class Void>
  static ssize_t one(fid_ep* handle, Void* buffer, std::size_t size, void* /*descriptor*/, fi_addr_t peer,
                     std::uint64_t offset, std::uint64_t key, void* context) {
    const iovec piece{const_cast<void*>(buffer), size};
    return vector(handle, &piece, nullptr, 1, peer, offset, key, context);
  }
  static ssize_t vector(fid_ep* handle, const iovec* pieces, void** /*descriptors*/, std::size_t count, fi_addr_t peer,
                        std::uint64_t offset, std::uint64_t key, void* context) {
    return start(handle, {pieces, count}, offset, key, plain_post(handle, peer, context));
  }
  static ssize_t described(fid_ep* handle, const fi_msg_rma* message, std::uint64_t flags) {
    return guarded([&] {
      const Post post = post_of(handle, *message, flags);
      const Pieces buffers(message->msg_iov, message->iov_count);
      if (total_size(buffers) > message->rma_iov->len)
        refuse(FI_EINVAL, "the buffers are longer than the remote range");
      return start(handle, buffers, message->rma_iov->addr, message->rma_iov->key, post);
    });
  }
};

using Read = Transfer<&ActiveEndpoint::read>;
using Write = Transfer<&ActiveEndpoint::write>;

ssize_t write_one(fid_ep* handle, const void* buffer, std::size_t size, std::uint64_t offset, std::uint64_t key,
                  const Post& post) {
  const iovec piece{const_cast<void*>(buffer), size};
  return Write::start(handle, {&piece, 1}, offset, key, post);
}

ssize_t start_atomic(fid_ep* handle, const AtomicRequest& request, const Post& post) {
  return Entry<&ActiveEndpoint::apply>::call(handle, request, post);
}

ssize_t atomic_described(fid_ep* handle, const fi_msg_atomic* message, std::uint64_t family,
                         std::span<const fi_ioc> results, std::span<const fi_ioc> comparands, std::uint64_t flags) {
  return guarded([&] {
    const Post post = post_of(handle, *message, flags);
    const std::span operands(message->msg_iov, message->iov_count);
    const fi_rma_ioc& remote = *message->rma_iov;
    if (words_in(family != 0 ? results : operands) > remote.count) {
      refuse(FI_EINVAL, "the vectors are longer than the remote range");
    }
    return start_atomic(
        handle, {family, message->datatype, message->op, remote.addr, remote.key, operands, results, comparands}, post);
  });
}

// The calls on single buffers.
ssize_t atomic_one(fid_ep* handle, AtomicRequest request, std::size_t count, const void* operand, void* result,
                   const void* comparand, const Post& post) {
  const std::array<fi_ioc, 3> pieces{
      {{const_cast<void*>(operand), count}, {result, count}, {const_cast<void*>(comparand), count}}};
  request.operands = {pieces.data(), 1};
  request.results = {&pieces[1], 1};
  request.comparands = {&pieces[2], 1};
  return start_atomic(handle, request, post);
}

template <std::uint64_t Family>
int atomic_valid(fid_ep* /*handle*/, fi_datatype type, fi_op operation, std::size_t* count) {
  fi_atomic_attr attributes{};
  const int result = query_atomic(type, operation, &attributes, Family);
  if (result == 0) *count = attributes.count;
  return result;
}

}  // namespace

fi_ops_rma rma_table = {
    .size = sizeof(fi_ops_rma),
    .read = Read::one,
    .readv = Read::vector,
    .readmsg = Read::described,
    .write = Write::one,
    .writev = Write::vector,
    .writemsg = Write::described,
    .inject =
        [](fid_ep* handle, const void* buffer, std::size_t size, fi_addr_t peer, std::uint64_t offset,
           std::uint64_t key) { return write_one(handle, buffer, size, offset, key, {peer, nullptr, FI_INJECT}); },
    .writedata =
        [](fid_ep* handle, const void* buffer, std::size_t size, void* /*descriptor*/, std::uint64_t data,
           fi_addr_t peer, std::uint64_t offset, std::uint64_t key, void* context) {
          const std::uint64_t flags = endpoint_of(handle).transmit.flags() | FI_REMOTE_CQ_DATA;
          return write_one(handle, buffer, size, offset, key, {peer, context, flags, data});
        },
    .injectdata =
        [](fid_ep* handle, const void* buffer, std::size_t size, std::uint64_t data, fi_addr_t peer,
           std::uint64_t offset, std::uint64_t key) {
          return write_one(handle, buffer, size, offset, key, {peer, nullptr, FI_INJECT | FI_REMOTE_CQ_DATA, data});
        },
};

fi_ops_atomic atomic_table = {
    .size = sizeof(fi_ops_atomic),
    .write =
        [](fid_ep* handle, const void* operand, std::size_t count, void* /*descriptor*/, fi_addr_t peer,
           std::uint64_t offset, std::uint64_t key, fi_datatype type, fi_op operation, void* context) {
          return atomic_one(handle, {0, type, operation, offset, key}, count, operand, nullptr, nullptr,
                            plain_post(handle, peer, context));
        },
    .writev =
        [](fid_ep* handle, const fi_ioc* operands, void** /*descriptors*/, std::size_t count, fi_addr_t peer,
           std::uint64_t offset, std::uint64_t key, fi_datatype type, fi_op operation, void* context) {
          return start_atomic(handle, {0, type, operation, offset, key, {operands, count}},
                              plain_post(handle, peer, context));
        },
    .writemsg = [](fid_ep* handle, const fi_msg_atomic* message,
                   std::uint64_t flags) { return atomic_described(handle, message, 0, {}, {}, flags); },
    .inject =
        [](fid_ep* handle, const void* operand, std::size_t count, fi_addr_t peer, std::uint64_t offset,
           std::uint64_t key, fi_datatype type, fi_op operation) {
          return atomic_one(handle, {0, type, operation, offset, key}, count, operand, nullptr, nullptr,
                            {peer, nullptr, FI_INJECT});
        },
    .readwrite =
        [](fid_ep* handle, const void* operand, std::size_t count, void* /*descriptor*/, void* result,
           void* /*descriptor*/, fi_addr_t peer, std::uint64_t offset, std::uint64_t key, fi_datatype type,
           fi_op operation, void* context) {
          return atomic_one(handle, {FI_FETCH_ATOMIC, type, operation, offset, key}, count, operand, result, nullptr,
                            plain_post(handle, peer, context));
        },
    .readwritev =
        [](fid_ep* handle, const fi_ioc* operands, void** /*descriptors*/, std::size_t count, fi_ioc* results,
           void** /*descriptors*/, std::size_t result_count, fi_addr_t peer, std::uint64_t offset, std::uint64_t key,
           fi_datatype type, fi_op operation, void* context) {
          return start_atomic(
              handle, {FI_FETCH_ATOMIC, type, operation, offset, key, {operands, count}, {results, result_count}},
              plain_post(handle, peer, context));
        },
    .readwritemsg =
        [](fid_ep* handle, const fi_msg_atomic* message, fi_ioc* results, void** /*descriptors*/, std::size_t count,
           std::uint64_t flags) {
          return atomic_described(handle, message, FI_FETCH_ATOMIC, {results, count}, {}, flags);
        },
    .compwrite =
        [](fid_ep* handle, const void* operand, std::size_t count, void* /*descriptor*/, const void* comparand,
           void* /*descriptor*/, void* result, void* /*descriptor*/, fi_addr_t peer, std::uint64_t offset,
           std::uint64_t key, fi_datatype type, fi_op operation, void* context) {
          return atomic_one(handle, {FI_COMPARE_ATOMIC, type, operation, offset, key}, count, operand, result,
                            comparand, plain_post(handle, peer, context));
        },
    .compwritev =
        [](fid_ep* handle, const fi_ioc* operands, void** /*descriptors*/, std::size_t count, const fi_ioc* comparands,
           void** /*descriptors*/, std::size_t comparand_count, fi_ioc* results, void** /*descriptors*/,
           std::size_t result_count, fi_addr_t peer, std::uint64_t offset, std::uint64_t key, fi_datatype type,
           fi_op operation, void* context) {
          AtomicRequest request{FI_COMPARE_ATOMIC, type, operation, offset, key, {operands, count}};
          request.results = {results, result_count};
          request.comparands = {comparands, comparand_count};
          return start_atomic(handle, request, plain_post(handle, peer, context));
        },
    .compwritemsg =
        [](fid_ep* handle, const fi_msg_atomic* message, const fi_ioc* comparands, void** /*descriptors*/,
           std::size_t comparand_count, fi_ioc* results, void** /*descriptors*/, std::size_t result_count,
           std::uint64_t flags) {
          return atomic_described(handle, message, FI_COMPARE_ATOMIC, {results, result_count},
                                  {comparands, comparand_count}, flags);
        },
    .writevalid = atomic_valid<0>,
    .readwritevalid = atomic_valid<FI_FETCH_ATOMIC>,
    .compwritevalid = atomic_valid<FI_COMPARE_ATOMIC>,
};

}  // namespace weft::provider
