// Memory with total store order (TSO), as on x86. Each thread's stores wait in its own queue, and reach memory in
// order, after any delay. A thread's loads see its own waiting stores first.
//
// A model defines THREADS, VARIABLES and DEPTH before it includes this. A thread whose queue is full waits.

byte memory[VARIABLES];

typedef StoreBuffer {
  byte count;
  byte variable[DEPTH];
  byte value[DEPTH]
}
StoreBuffer buffer[THREADS];

hidden byte slot;

#define drained(thread) (buffer[thread].count == 0)

inline store(thread, where, what) {
  d_step {
    buffer[thread].count < DEPTH;
    buffer[thread].variable[buffer[thread].count] = where;
    buffer[thread].value[buffer[thread].count] = what;
    buffer[thread].count++
  }
}

inline load(thread, where, result) {
  d_step {
    result = memory[where];
    for (slot : 0 .. DEPTH - 1) {
      if
      :: slot < buffer[thread].count && buffer[thread].variable[slot] == where -> result = buffer[thread].value[slot]
      :: else
      fi
    }
    slot = 0
  }
}

// Waits until the thread's stores have reached memory. A locked instruction or a system call does the same.
inline fence(thread) { drained(thread) }

// Moves the oldest waiting store of any thread to memory, at any time.
active [THREADS] proctype hardware() {
end:
  do
  :: d_step {
       !drained(_pid);
       memory[buffer[_pid].variable[0]] = buffer[_pid].value[0];
       for (slot : 1 .. DEPTH - 1) {
         buffer[_pid].variable[slot - 1] = buffer[_pid].variable[slot];
         buffer[_pid].value[slot - 1] = buffer[_pid].value[slot]
       }
       buffer[_pid].variable[DEPTH - 1] = 0;
       buffer[_pid].value[DEPTH - 1] = 0;
       buffer[_pid].count--
     }
  od
}
