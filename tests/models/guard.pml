// The worker's guard (src/core/guard.hpp and guard.cpp). Each inline mirrors the member of Guard with its name.
//
// The threads are an owner, a keeper that calls try_take_over(), and another that calls take_over(). Each makes any
// number of calls and may stop between two of them. Spin checks that
//   - at most one thread is inside, and it sees what the one before it wrote;
//   - no thread waits for ever once the others have stopped;
//   - the owner never enters lightly after stay_locked().
//
// Weaker orders than TSO rely on three more things. leave_lightly() is a release, and the taker's load of `place_` an
// acquire, which hands the owner's writes to the taker. The way back always passes through the mutex, since only
// lock() makes the guard light. And membarrier is a full fence in the owner and in the caller on every architecture.
// The sleep that replaces a refused membarrier is taken to last until the owner's stores have arrived.
// INSIDE is whether `place_` is `inside`. sample_owner() atomically swaps its other two values, and so is left out.
//
// Mutations, each of which must be found:
//   NO_MEMBARRIER        a taker does not make the owner fence
//   NO_COMPILER_FENCE    the owner's load of `mode_` moves ahead of its store to `place_`
//   FORGET_OWNER         a taker that gives up does not record that the owner may still be inside
//   LOCK_STAYS_INSIDE    lock() does not undo the failed enter_lightly()
//   LIGHTEN_AT_ONCE      prepare_process() changes the mode itself
//   LIGHTEN_FORGETS      prepare_process() undoes stay_locked()

#define OWNER 0
#define KEEPER 1
#define OTHER 2
#define THREADS 3

#define INSIDE 0
#define MODE 1
#define DATA 2  // stands for all that the guard protects
#define VARIABLES 3
#define DEPTH 3

#define LOCKED 0
#define LIGHT 1

#include "tso.pml"

bool mutex;
bool registered;  // only ever rises, so a late store is the same as a late call
// These two are used only under the mutex, which drains its holder's stores.
bool always_locked;
bool owner_may_be_inside;

// For the checks only.
byte occupants;
bit latest_data;
bool stayed_locked;

inline lock_mutex(thread) { atomic { drained(thread) && !mutex -> mutex = true } }
inline unlock_mutex(thread) { atomic { drained(thread) -> mutex = false } }

inline work(thread) {
  atomic {
    occupants++;
    load(thread, DATA, seen);
    assert(occupants == 1 && seen == latest_data);
    seen = 0
  }
  atomic {
    store(thread, DATA, 1 - latest_data);
    latest_data = 1 - latest_data;
    occupants--
  }
}

// It has succeeded if `seen` is LIGHT.
inline enter_lightly() {
#ifdef NO_COMPILER_FENCE
  load(OWNER, MODE, seen);
  store(OWNER, INSIDE, true)
#else
  store(OWNER, INSIDE, true);
  load(OWNER, MODE, seen)
#endif
}

inline leave_lightly() { store(OWNER, INSIDE, false) }

inline lock() {
#ifndef LOCK_STAYS_INSIDE
  leave_lightly();
#endif
  lock_mutex(OWNER);
  owner_may_be_inside = false;
  if
  :: registered && !always_locked -> store(OWNER, MODE, LIGHT)
  :: else
  fi
}

inline end_light_mode(thread) {
  load(thread, MODE, seen);
  if
  :: seen == LIGHT ->
     atomic { store(thread, MODE, LOCKED); seen = 0; owner_may_be_inside = true }
     fence(thread);
#ifndef NO_MEMBARRIER
     fence(OWNER);
#endif
     if
     :: skip
     :: always_locked = true  // the kernel refused, and the taker slept instead
     fi
  :: else
  fi
}

// A taker has no store to `place_` under way, so it reads memory. The C++ asks again and again; here it blocks.
inline owner_is_out() { atomic { !owner_may_be_inside || !memory[INSIDE] -> owner_may_be_inside = false } }

inline take_over(thread) {
  lock_mutex(thread);
  end_light_mode(thread);
  owner_is_out()
}

// Giving up on the mutex changes nothing, and so is left out.
inline try_take_over(thread, taken) {
  lock_mutex(thread);
  end_light_mode(thread);
  if
  :: owner_is_out(); taken = true
  :: owner_may_be_inside && memory[INSIDE] ->
#ifdef FORGET_OWNER
     owner_may_be_inside = false;
#endif
     unlock_mutex(thread)
  fi
}

inline stay_locked() {
  lock_mutex(OWNER);
  always_locked = true;
  store(OWNER, MODE, LOCKED);
  unlock_mutex(OWNER)
}

active proctype prepare_process() {
  registered = true;
#ifdef LIGHTEN_AT_ONCE
  if
  :: atomic { !always_locked -> memory[MODE] = LIGHT }
  :: else
  fi;
#endif
#ifdef LIGHTEN_FORGETS
  always_locked = false
#endif
}

// `true ->` commits a thread to a call, so that one that blocks cannot stop instead.
active proctype owner() {
  byte seen;
  do
  :: true ->
     enter_lightly();
     if
     :: seen == LIGHT -> assert(!stayed_locked); work(OWNER); leave_lightly()
     :: seen != LIGHT -> leave_lightly()  // a fast path that fails
     :: seen != LIGHT -> lock(); work(OWNER); unlock_mutex(OWNER)
     fi
  :: true -> take_over(OWNER); work(OWNER); unlock_mutex(OWNER)
  :: true -> stay_locked(); stayed_locked = true
  :: break
  od
}

active proctype keeper() {
  byte seen;
  bool taken;
  do
  :: true ->
     try_take_over(KEEPER, taken);
     if
     :: taken -> taken = false; work(KEEPER); unlock_mutex(KEEPER)
     :: else
     fi
  :: break
  od
}

active proctype other() {
  byte seen;
  do
  :: true -> take_over(OTHER); work(OTHER); unlock_mutex(OTHER)
  :: break
  od
}
