// The interface of ../gc/collector.c for Hexagon. It collects at every safepoint.
#include "collector.h"

long long program(long long scale);
volatile int gc_poll_requested = 1;

ENTRY(gc_collect) { return move_all(entry), 0; }
ENTRY(gc_poll) { return move_all(entry), 0; }

ENTRY(gc_alloc) {
  move_all(entry);
  // The programs size their objects for references of eight bytes.
  return allocate(first, second + 4 * first);
}

// Collects, then returns deopt value `first` of the caller.
ENTRY(gc_collect_and_read_deopt) {
  move_all(entry);
  Frame frame = caller_of(entry);
  Record record;
  if (!find_record(frame.pc, &record) || first >= (uint32_t)record.at[2].offset) fail("no such deopt value");
  return load(&frame, &record, record.at + LEADING_CONSTANTS + first);
}

// Collects, then throws unless the 64-bit argument is zero.
ENTRY(gc_collect_and_throw_if) {
  move_all(entry);
  if (first || second) throw_to_nearest_pad(entry, first, 1);
  return 0;
}

int main(void) {
  printf("%lld\n", program(1));
  printf("collections=%u register_roots=%u stack_roots=%u\n", collections, register_roots, stack_roots);
}
