// Runs a CUDA kernel on the CPU: blocks in turn, each thread a fiber that yields at barriers.
//
// Kernels are compiled with -fsanitize but linked to this file instead of the sanitizers' own
// libraries, so every load and store calls a hook here. The hooks find races by remembering who
// touched each word, so the order in which threads happen to run hides nothing.

#include <setjmp.h>
#include <ucontext.h>
#include <xmmintrin.h>

#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <deque>
#include <span>

struct Pair {
  unsigned x, y;
};

// Python sets the first two bits of each word's shadow. Above the flags is the word's owner.
enum : uint32_t { READABLE = 1, WRITABLE = 2, WRITTEN = 4, READ_BY_SEVERAL = 8, FLAG_BITS = 4 };

struct Region {
  uintptr_t start, size_bytes;
  uint32_t* shadow;
};

struct Launch {
  void (*entry)(const void*);
  const void* argument;
  uintptr_t argument_bytes, shared_start, shared_bytes;
  const Region* regions;
  uintptr_t region_count, blocks_x, blocks_y, threads, flushes_denormals;
};

namespace {

constexpr int most_threads = 1024, warp = 32, finished = 0, exchanging = -1, several = -1;
constexpr unsigned denormal_inputs_and_results_are_zero = 0x8040;  // in x86's MXCSR
constexpr uintptr_t byte_aliases = uintptr_t(1) << 62;

// The memory that kernels may use freely.
struct alignas(64) {
  char argument[32764];
  char stacks[most_threads][64 << 10];
} own;

struct Fiber {
  jmp_buf place;
  bool exists;
  int waits_at;  // a barrier's line, `finished` or `exchanging`
  int exchanges;
} fibers[most_threads];

// Two threads may each store a bfloat16 to the same 32 bits.
constexpr int shared_word_bytes = 2;

// An epoch is the time between two barriers.
struct SharedWord {
  long written_in, read_in;
  int writer, reader;
  long awaited_since;  // the epoch of a copy to it that no wait has completed, or 0
} shared_words[(48 << 10) / shared_word_bytes];

// cp.async. Its bytes land only when its thread waits for its group.
struct Copy {
  void* destination;
  char bytes[16];
  int size_bytes;
  long group;
};

struct {
  std::deque<Copy> pending;
  long committed_groups;
} copies[most_threads];

Launch launch;
jmp_buf scheduler;
Pair block;
int thread;
long epoch, first_epoch_of_block;
char report[200];
long fenced_in;  // the epoch of the last fence
bool others_have_finished;  // and this block knows it

void yield(int waits_at) {
  fibers[thread].waits_at = waits_at;
  if (!_setjmp(fibers[thread].place)) _longjmp(scheduler, 1);
}

void complain(const char* fault) {
  snprintf(report, sizeof report, "%s, by thread %d of block (%u, %u)",
           fault, thread, block.x, block.y);
}

[[noreturn]] void fail(const char* fault) {
  complain(fault);
  _longjmp(scheduler, 1);
}

void live() {
  for (;;) {
    copies[thread].pending.clear();
    launch.entry(own.argument);
    yield(finished);
  }
}

// Not inlined, since locals do not survive a long jump.
__attribute__((noinline)) void resume() {
  if (_setjmp(scheduler)) return;
  if (fibers[thread].exists) _longjmp(fibers[thread].place, 1);
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack = {own.stacks[thread], 0, sizeof own.stacks[thread]};
  makecontext(&context, live, 0);
  fibers[thread].exists = true;
  setcontext(&context);
}

// A barrier orders all accesses to global memory, once no other block can make any.
void forget_owners() {
  for (uintptr_t number = 0; number < launch.region_count; ++number) {
    const Region& region = launch.regions[number];
    for (uintptr_t at = 0; at < region.size_bytes / 4; ++at) region.shadow[at] &= READABLE | WRITABLE;
  }
}

// Runs every thread up to its next barrier, and says whether any has more to do.
bool run_epoch() {
  ++epoch;
  if (others_have_finished) forget_owners();
  for (int first = 0; first < int(launch.threads); first += warp) {
    do {
      for (thread = first; thread < first + warp; ++thread) {
        resume();
        if (!*report && fibers[thread].waits_at != fibers[first].waits_at) {
          complain("a divergent barrier");
        }
        if (*report) return false;
      }
    } while (fibers[first].waits_at == exchanging);
    if (fibers[first].waits_at != fibers[0].waits_at) {
      complain("a divergent barrier");
      return false;
    }
  }
  return fibers[0].waits_at != finished;
}

std::span<SharedWord> shared_span(const void* place, uintptr_t bytes) {
  const uintptr_t start = uintptr_t(place) - launch.shared_start;
  if (start >= launch.shared_bytes || start + bytes > launch.shared_bytes) {
    fail("an access outside shared memory");
  }
  return {&shared_words[start / shared_word_bytes], (bytes - 1) / shared_word_bytes + 1};
}

void touch_shared(SharedWord& word, bool is_write) {
  if (word.awaited_since >= first_epoch_of_block) fail("a use of shared memory that a copy awaits");
  if (word.written_in == epoch && word.writer != thread) fail("a race in shared memory");
  if (is_write) {
    if (word.read_in == epoch && word.reader != thread) fail("a race in shared memory");
    word.written_in = epoch;
    word.writer = thread;
  } else {
    if (word.written_in < first_epoch_of_block) fail("a read of unwritten shared memory");
    word.reader = word.read_in == epoch && word.reader != thread ? several : thread;
    word.read_in = epoch;
  }
}

void touch_global(uint32_t& word, bool is_write) {
  if (!(word & (is_write ? WRITABLE : READABLE))) {
    fail(is_write ? "a write outside the views" : "a read outside the views");
  }
  if (!(word & WRITABLE)) return;
  const uint32_t self = (block.y * launch.blocks_x + block.x) * launch.threads + thread + 1;
  const uint32_t owner = word >> FLAG_BITS;
  const bool is_shared = (owner && owner != self) || word & READ_BY_SEVERAL;
  if (is_shared && (is_write || word & WRITTEN)) fail("a race in global memory");
  word |= is_shared ? READ_BY_SEVERAL : self << FLAG_BITS | (is_write ? WRITTEN : 0);
}

inline uint32_t* find_shadow(uintptr_t address) {
  const Region *region = launch.regions, *end = region + launch.region_count;
  while (region < end && address - region->start >= region->size_bytes) ++region;
  return region < end ? &region->shadow[(address - region->start) / 4] : nullptr;
}

// Two threads may write neighbouring elements of one word, so such views are tracked byte by byte.
// Byte b has the shadow of the word at byte_aliases + 4 * b, which is no address of the process.
void touch_global_byte(uintptr_t address, bool is_write) {
  uint32_t forbidden = 0, *shadow = find_shadow(byte_aliases + 4 * address);
  touch_global(shadow ? *shadow : forbidden, is_write);
}

inline void touch(const void* place, uintptr_t bytes, bool is_write) {
  const uintptr_t address = uintptr_t(place);
  if (address - uintptr_t(&own) < sizeof own) return;
  if (address - launch.shared_start < launch.shared_bytes) {
    for (SharedWord& word : shared_span(place, bytes)) touch_shared(word, is_write);
    return;
  }
  for (uintptr_t at = address; at < address + bytes; at += 4) {
    if (uint32_t* shadow = find_shadow(at); shadow && *shadow) {
      touch_global(*shadow, is_write);
      continue;
    }
    for (uintptr_t byte = at; byte < at + 4 && byte < address + bytes; ++byte) {
      touch_global_byte(byte, is_write);
    }
  }
}

// g++ calls the hooks of a fixed size for types that are aligned to that size, or to 8 bytes.
inline void touch_aligned(void* place, uintptr_t bytes, bool is_write) {
  if (uintptr_t(place) % (bytes < 8 ? bytes : 8)) fail("a misaligned access");
  touch(place, bytes, is_write);
}

// For PTX instructions without .ftz. The volatile values keep the work between the two switches.
template <class Compute, class... Operands>
auto with_denormals(Compute compute, Operands... operands) {
  const unsigned control = _mm_getcsr();
  _mm_setcsr(control & ~denormal_inputs_and_results_are_zero);
  const auto reload = [](auto value) { return *static_cast<volatile decltype(value)*>(&value); };
  const volatile auto result = compute(reload(operands)...);
  _mm_setcsr(control);
  return result;
}

float from_bits(uint32_t bits) { return __builtin_bit_cast(float, bits); }

// Keeps the upper bits of a float, rounded to nearest even. NaN gives PTX's canonical one.
uint32_t round_bits(float value, int dropped) {
  const uint32_t bits = __builtin_bit_cast(uint32_t, value), unit = 1u << dropped;
  const uint32_t rest = bits % unit, kept = bits - rest;
  if (std::isnan(value)) return 0x7fffffff & -unit;
  return rest > unit / 2 || (rest == unit / 2 && kept & unit) ? kept + unit : kept;
}

// As max and min with .ftz and .NaN, for which -0 is less than +0.
float extreme(float left, float right, bool is_maximum) {
  if (std::isnan(left) || std::isnan(right)) return from_bits(0x7fffffff);
  const auto flushed = [](float value) {
    const uint32_t bits = __builtin_bit_cast(uint32_t, value);
    return from_bits(bits & 0x7f800000 ? bits : bits & 0x80000000);
  };
  left = flushed(left), right = flushed(right);
  const bool is_less = left == right ? std::signbit(left) : left < right;
  return is_less == is_maximum ? right : left;
}

// Which of two buffers a warp-wide instruction posts its operands in. There are two since a thread
// goes on to post its next ones before the others have read.
int next_turn() { return fibers[thread].exchanges++ % 2; }

// mma.m16n8k8 or mma.m16n8k16, with the fragments laid out as in the PTX manual. A register holds
// PerWord neighbours along K, which decode(word, n) extracts.
template <int PerWord, class Decode>
void multiply(float (&sums)[4], const unsigned* left, const unsigned* right, Decode decode) {
  constexpr int depth = 8 * PerWord;
  static float lefts[2][16][depth], rights[2][depth][8];
  const int turn = next_turn(), group = thread % warp / 4, member = thread % 4;
  auto &a = lefts[turn];
  auto &b = rights[turn];
  for (int n = 0; n < PerWord; ++n) {
    const int k = member * PerWord + n;
    a[group][k] = decode(left[0], n);
    a[group + 8][k] = decode(left[1], n);
    a[group][k + depth / 2] = decode(left[2], n);
    a[group + 8][k + depth / 2] = decode(left[3], n);
    b[k][group] = decode(right[0], n);
    b[k + depth / 2][group] = decode(right[1], n);
  }
  yield(exchanging);
  for (int k = 0; k < depth; ++k) {
    sums[0] += a[group][k] * b[k][2 * member];
    sums[1] += a[group][k] * b[k][2 * member + 1];
    sums[2] += a[group + 8][k] * b[k][2 * member];
    sums[3] += a[group + 8][k] * b[k][2 * member + 1];
  }
}

}  // namespace

extern "C" {

// Gives the first fault, or an empty text.
const char* emulate(const Launch* given) {
  launch = *given;
  *report = 0;
  if (launch.shared_bytes > sizeof shared_words / sizeof(SharedWord) * shared_word_bytes) {
    return "too much shared memory";
  }
  if (launch.argument_bytes > sizeof own.argument) return "too large an argument";
  memcpy(own.argument, launch.argument, launch.argument_bytes);
  const unsigned usual_control = _mm_getcsr();
  if (launch.flushes_denormals) _mm_setcsr(usual_control | denormal_inputs_and_results_are_zero);
  for (block.y = 0; block.y < launch.blocks_y && !*report; ++block.y) {
    for (block.x = 0; block.x < launch.blocks_x && !*report; ++block.x) {
      first_epoch_of_block = epoch + 1;
      others_have_finished = false;
      while (run_epoch()) continue;
    }
  }
  _mm_setcsr(usual_control);
  if (*report) memset(fibers, 0, sizeof fibers);  // they were left inside the kernel
  return report;
}

Pair thread_index() { return {unsigned(thread), 0}; }
Pair block_index() { return block; }
Pair grid_size() { return {unsigned(launch.blocks_x), unsigned(launch.blocks_y)}; }
void wait_for_block(int line) { yield(line); }
void __threadfence() { fenced_in = epoch; }

// Kernels use it only to count the blocks that have finished.
unsigned atomicInc(unsigned* counter, unsigned limit) {
  if (fenced_in != epoch) fail("a count of finished blocks without a fence");
  const unsigned old = *counter;
  *counter = old >= limit ? 0 : old + 1;
  others_have_finished = old + 1 == launch.blocks_x * launch.blocks_y;
  return old;
}

unsigned float_to_tf32(float value) { return round_bits(value, 13); }
unsigned floats_to_bfloat16s(float low, float high) {
  return round_bits(high, 16) | round_bits(low, 16) >> 16;
}
unsigned rectified_bfloat16s(float low, float high) {
  const auto rectified = [](float value) { return std::signbit(value) && value == value ? 0 : value; };
  return floats_to_bfloat16s(rectified(low), rectified(high));
}
float max_or_nan(float left, float right) { return extreme(left, right, true); }
float min_or_nan(float left, float right) { return extreme(left, right, false); }

double float_to_double(float value) {
  return with_denormals([](float x) { return double(x); }, value);
}

float double_to_float(double value) {
  return with_denormals([](double x) { return float(x); }, value);
}

float add_with_denormals(float left, float right) {
  return with_denormals([](float x, float y) { return x + y; }, left, right);
}

float half_to_float(unsigned short bits) {
  const int exponent = bits >> 10 & 31, fraction = bits & 1023;
  const float magnitude = exponent == 31  ? (fraction ? NAN : INFINITY)
                          : exponent == 0 ? std::ldexp(float(fraction), -24)
                                          : std::ldexp(float(1024 + fraction), exponent - 25);
  return bits >> 15 ? -magnitude : magnitude;
}

unsigned short double_to_half(double value) {
  if (std::isnan(value)) return 0x7fff;
  const int sign = std::signbit(value) << 15;
  const double magnitude = std::fabs(value);
  if (magnitude >= 0x1p16) return sign | 0x7c00;
  const int exponent = magnitude < 0x1p-14 ? -14 : std::ilogb(magnitude);
  // The significand's leading 1, and any carry from rounding, add to the exponent's field.
  return sign | (((exponent + 14) << 10) + int(std::rint(std::ldexp(magnitude, 10 - exponent))));
}

unsigned short float_to_half(float value) { return double_to_half(value); }

// The tensor cores ignore the bits that TF32 lacks.
void multiply_tf32(float (&sums)[4], const unsigned* left, const unsigned* right) {
  multiply<1>(sums, left, right, [](unsigned word, int) { return from_bits(word & ~0x1fffu); });
}

void multiply_bfloat16(float (&sums)[4], const unsigned* left, const unsigned* right) {
  multiply<2>(sums, left, right, [](unsigned word, int n) { return from_bits(word >> 16 * n << 16); });
}

// ldmatrix.m8n8.x4. Thread 8 * i + r names row r of matrix i. Of each matrix, a thread gets two
// neighbours in the row that has its group's number or, transposed, in that column.
void exchange_matrices(unsigned (&words)[4], const void* row, bool is_transposed) {
  static uint16_t matrices[2][4][8][8];
  const int lane = thread % warp, group = lane / 4, member = lane % 4;
  auto& posted = matrices[next_turn()];
  if (uintptr_t(row) % 16) fail("a misaligned access");
  for (SharedWord& word : shared_span(row, 16)) {
    touch_shared(word, false);
    word.reader = several;  // the row goes to other threads
  }
  memcpy(posted[lane / 8][lane % 8], row, 16);
  yield(exchanging);
  for (int i = 0; i < 4; ++i) {
    const auto element = [&](int n) -> unsigned {
      return is_transposed ? posted[i][2 * member + n][group] : posted[i][group][2 * member + n];
    };
    words[i] = element(0) | element(1) << 16;
  }
}

// The copy may land at any time from now on, so it counts as a write both now and at its wait.
void start_copy(void* destination, const void* source, int bytes, bool is_inside) {
  if (uintptr_t(destination) % bytes || uintptr_t(source) % bytes) fail("a misaligned access");
  Copy copy{destination, {}, bytes, copies[thread].committed_groups};
  if (is_inside) {
    touch(source, bytes, false);
    memcpy(copy.bytes, source, bytes);
  }
  for (SharedWord& word : shared_span(destination, bytes)) {
    touch_shared(word, true);
    word.awaited_since = epoch;
  }
  copies[thread].pending.push_back(copy);
}

void commit_copies() { ++copies[thread].committed_groups; }

void finish_copies(int pending_groups) {
  auto& [pending, committed_groups] = copies[thread];
  for (; !pending.empty() && pending[0].group < committed_groups - pending_groups;
       pending.pop_front()) {
    for (SharedWord& word : shared_span(pending[0].destination, pending[0].size_bytes)) {
      word.awaited_since = 0;
      touch_shared(word, true);
    }
    memcpy(pending[0].destination, pending[0].bytes, pending[0].size_bytes);
  }
}

#define HOOKS(bytes)                                                     \
  void __tsan_read##bytes(void* at) { touch_aligned(at, bytes, false); } \
  void __tsan_write##bytes(void* at) { touch_aligned(at, bytes, true); }
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)
void __tsan_read_range(void* at, uintptr_t bytes) { touch(at, bytes, false); }
void __tsan_write_range(void* at, uintptr_t bytes) { touch(at, bytes, true); }
void __tsan_init() {}
void __ubsan_handle_out_of_bounds(void*, void*) { fail("an index past the end of an array"); }
void report_misalignment() { fail("a misaligned access"); }
void __ubsan_handle_divrem_overflow(void*, void*, void*) { fail("a division by zero"); }
}
