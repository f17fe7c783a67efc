// Defines a C function that stands in for one in a library that is opened late. It needs no C++ run-time library.
#pragma once

#include <atomic>
#include <boost/preprocessor/repetition/enum.hpp>
#include <boost/preprocessor/repetition/enum_params.hpp>
#include <tuple>

namespace weft {

template <class Function>
struct Forwarder;

template <class R, class... Args>
struct Forwarder<R(Args...)> {
  using Result = R;
  template <std::size_t index>
  using Parameter = std::tuple_element_t<index, std::tuple<Args...>>;

  template <class Finder>
  static R first_call(Args... args) {
    R (*const found)(Args...) = Finder::find();
    target<Finder>.store(found, std::memory_order_release);
    return found(args...);
  }

  template <class Finder>
  static constinit inline std::atomic<R (*)(Args...)> target = first_call<Finder>;
};

}  // namespace weft

#define WEFT_FORWARDED_PARAMETER(z, index, name) weft::Forwarder<decltype(name)>::Parameter<index> argument##index

// `name` must be declared, so a wrong `arity` does not compile. The first call asks `finder<Function>("name")` for the
// real function, and several threads may do so at once. Every later call is one indirect jump. Attributes come last.
#define WEFT_FORWARD(name, arity, finder, ...)                                              \
  extern "C" __VA_ARGS__ weft::Forwarder<decltype(name)>::Result(name)(                     \
      BOOST_PP_ENUM(arity, WEFT_FORWARDED_PARAMETER, name)) {                               \
    struct Finder {                                                                         \
      static auto find() { return (finder<decltype(name)>)(#name); }                        \
    };                                                                                      \
    return weft::Forwarder<decltype(name)>::target<Finder>.load(std::memory_order_acquire)( \
        BOOST_PP_ENUM_PARAMS(arity, argument));                                             \
  }
