// Sleep and wake-up on one ring of the shm link (src/link/shm/). Each inline mirrors the function with its name, in
// sleep_flag.hpp or shm.cpp.
//
// A worker polls, arms, sleeps and wakes in every order that Link::arm() allows. Its peer makes news a few times and
// then stops. By default the worker is the ring's reader, and the news is a record. With ROOM the worker is the writer,
// and the news is room, or a chunk that has come back: the reader announces both by RingControl::consumed. The two
// directions share only the socket and the timer, where one can only add wake-ups to the other.
//
// Spin checks that the worker never sleeps for ever with news that it has not seen. A timer that repeats without end
// would hide every other fault, so the rule is stricter. When the peer has stopped and the worker sleeps, unseen news
// must have rung the bell. The one excuse is that the peer read `awake` while its store was under way, and then the
// timer must be set. The 2 us wait is left out, since a store may take longer.
//
// Weaker orders than TSO rely on release and acquire for records and for `consumed`, and on full_fence() between the
// store and the load at both ends. The peer's first load of the flag has no order at all. It may then see `awake` for
// longer than here, which the timer covers in the same way.
//
// Mutations, each of which must be found:
//   NO_RECHECK          no timer: version 1 of the link, without a sleeper that looks every 200 ms
//   ONE_RECHECK         the timer is not set again
//   DISARM_CANCELS      waking up cancels the timer
//   NO_PEER_FENCE       claim_wake_up() does not fence
//   NO_SLEEPER_FENCE    arm() does not fence
//   NO_LAST_POLL        the worker does not poll between arm() and its sleep
//   NO_IDLE_SCAN        arm() does not look at idle rings (not with ROOM)
//   SILENT_AWAKE        a poll that makes the flags `awake` may report no work

#define WORKER 0
#define PEER 1
#define THREADS 2

#define FLAG 0
#define NEWS 1  // how many records have been written or, with ROOM, consumed
#define VARIABLES 2
#define DEPTH 3

#define AWAKE 0
#define DROWSY 1
#define ASLEEP 2

#define ALL_NEWS 3

#include "tso.pml"

bool bell;      // the socket is readable
bool timer;     // the recheck timer is set
bool started;   // the channel is in one of the link's lists
bool idle;      // it is in the idle list
bool drowsy;    // ShmLink::drowsy_
bool wants_room;
byte handled;   // the news that the worker has seen
bool worked;    // the last step did something

// For the checks only.
bool sleeping;
bool raced[ALL_NEWS + 1];  // the peer read `awake` before this news had reached memory

inline wake_peer() {
  atomic {
    load(PEER, FLAG, seen);
    raced[made] = seen == AWAKE && !drained(PEER)
  }
  if
  :: seen != AWAKE ->
     // claim_wake_up()
#ifndef NO_PEER_FENCE
     fence(PEER);
#endif
     load(PEER, FLAG, seen);
     if
     :: seen == ASLEEP ->
        atomic {  // compare and exchange
          fence(PEER);
          seen = memory[FLAG];
          memory[FLAG] = (seen == ASLEEP -> DROWSY : seen)
        }
        if
        :: seen == ASLEEP -> bell = true
        :: else
        fi
     :: else
     fi
  :: else
  fi;
  seen = 0
}

// RingWriter::commit() or RingReader::give_back(), and then wake_peer(). It may begin before the worker has started.
active proctype peer() {
  byte made, seen;
  do
  :: made < ALL_NEWS -> made++; store(PEER, NEWS, made); wake_peer()
  :: break
  od;

  // The check, made at any later time at which nothing more is on its way to the worker.
end:
  atomic {
    sleeping && drained(WORKER) && drained(PEER) && !bell;
    assert(handled == made || (raced[handled + 1] && timer))
  }
}

inline set_asleep() {
  load(WORKER, FLAG, seen);
  if
  :: seen != ASLEEP -> store(WORKER, FLAG, ASLEEP)
  :: else
  fi;
#ifndef NO_RECHECK
  timer = timer || seen == AWAKE;  // RecheckTimer::restart()
#endif
  seen = 0
}

inline activate_ready_rings() {
  if
  :: idle && memory[NEWS] != handled -> idle = false
  :: else
  fi
}

inline arm() {
  if
#ifdef ROOM
  :: started && wants_room -> wants_room = false; set_asleep()
#else
  :: started -> set_asleep()
#endif
  :: else
  fi;
#ifndef NO_SLEEPER_FENCE
  fence(WORKER);
#endif
#ifndef NO_IDLE_SCAN
  activate_ready_rings();
#endif
  drowsy = true
}

inline disarm() {
#ifdef DISARM_CANCELS
  timer = false;
#endif
  load(WORKER, FLAG, seen);  // set_drowsy()
  if
  :: seen == ASLEEP -> store(WORKER, FLAG, DROWSY)
  :: else
  fi;
  seen = 0
}

inline become_awake() {
  store(WORKER, FLAG, AWAKE);
  drowsy = false;
  timer = false;
#ifndef SILENT_AWAKE
  worked = true
#endif
}

// Reactor::run(), which a step may leave out. Each callback counts as work.
inline run_reactor() {
  if
  :: atomic { !started -> started = true; worked = true }  // ShmChannel::start(), at the end of a handshake
  :: atomic { started && bell -> bell = false; idle = false; worked = true }  // ShmChannel::on_socket()
  :: atomic {
       timer -> worked = true;  // RecheckTimer's callback
#ifdef ONE_RECHECK
       timer = false
#endif
     }
  :: true
  fi
}

// ShmLink::poll() or, with ROOM, the protocol's next try of reserve() or write_bulk().
inline poll() {
#ifndef ROOM
  if
  :: activate_ready_rings()  // poll_idle() comes to this ring
  :: true
  fi;
#endif
  if
  :: atomic { started && !idle && memory[NEWS] != handled -> handled++; worked = true }
  :: atomic {
       started && !idle && memory[NEWS] == handled;
#ifdef ROOM
       wants_room = true
#else
       if
       :: idle = true
       :: true
       fi
#endif
     }
  :: !started || idle
  fi;
  if
  :: started && drowsy -> become_awake()  // any ring's input can cause it
  :: true
  fi
}

inline step() {
  worked = false;
  run_reactor();
  poll()
}

// What Link::arm() asks of a worker. A keeper that stands in arms again without disarming.
active proctype worker() {
  byte seen;
  do
  :: step();
     if
     :: !worked ->
        arm();
#ifndef NO_LAST_POLL
        step();
#endif
        if
        :: !worked && started -> sleeping = true; sleeping = false  // it may be woken for any reason
        :: else
        fi
     :: true
     fi
  :: disarm()
  od
}
