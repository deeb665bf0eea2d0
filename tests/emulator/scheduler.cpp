// Runs a grid block by block, with a fiber for each thread.
//
// A thread runs until it must wait, and a warp until all its threads are at a block's barrier. Threads
// therefore drift as far apart as CUDA allows, and a missing barrier shows in one order or the other.
#include <link.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <utility>

#include "cuda_runtime.h"

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace simt {
namespace {

constexpr unsigned kMaxThreads = 1024, kMaxBlocks = 0x7fffffff;
constexpr size_t kStackBytes = 256 << 10, kGuardBytes = 64 << 10;

enum class State { kAtWarp, kAtBlock, kDone };
using Context = void* [5];

struct Fiber {
  Context context;
  State state;
  Site site;
  uint64_t value;
};

std::mutex one_grid_at_a_time;
Fiber fibers[kMaxThreads];
unsigned fiber_count;
Context scheduler;
const std::function<void()>* running_kernel;
bool descending;
uint64_t warp_values[kLanes];
int block_votes;
cudaError_t last_error;

// Unlike swapcontext, these built-ins make no system call. They must be in separate functions, and `noipa`
// keeps callers from assuming that any scratch register survives.
[[gnu::noipa]] void jump(Context to) { __builtin_longjmp(to, 1); }
[[gnu::noipa]] void switch_context(Context from, Context to) {
  if (!__builtin_setjmp(from)) jump(to);
}

void wait(State state, uint64_t value, Site site) {
  Fiber& self = fibers[threadIdx.x];
  self.state = state, self.value = value, self.site = site;
  switch_context(self.context, scheduler);
}

void fiber_main() {
  while (true) {
    wait(State::kDone, 0, {"the end of the kernel", 0});
    (*running_kernel)();
  }
}

[[gnu::noipa]] void add_fiber() {
  threadIdx.x = fiber_count++;
  void* stack = mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  mprotect(stack, kGuardBytes, PROT_NONE);
  ucontext_t start;
  getcontext(&start);
  start.uc_stack.ss_sp = stack;
  start.uc_stack.ss_size = kStackBytes - threadIdx.x % 64 * 320;  // Equal offsets would share cache sets.
  makecontext(&start, fiber_main, 0);
  if (!__builtin_setjmp(scheduler)) setcontext(&start);
}

// A GPU would hang or compute nonsense, and a fiber cannot unwind.
[[noreturn]] void fail(const char* reason, unsigned a, unsigned b) {
  std::fprintf(stderr, "emulator: %s in block %u\n", reason, blockIdx.x);
  for (unsigned t : {a, b})
    std::fprintf(stderr, "  thread %u: %s:%d\n", t, fibers[t].site.file, fibers[t].site.line);
  std::abort();
}

void require_same_place(unsigned a, unsigned b) {
  const Fiber &one = fibers[a], &other = fibers[b];
  if (one.state != other.state || one.site.line != other.site.line) fail("divergent barrier", a, b);
}

template <class Body>
void in_order(unsigned count, const Body& body) {
  for (unsigned i = 0; i < count; ++i) body(descending ? count - 1 - i : i);
}

void run_warp(unsigned first) {
  const unsigned lanes = std::min<unsigned>(kLanes, blockDim.x - first);
  while (true) {
    in_order(lanes, [&](unsigned lane) {
      threadIdx.x = first + lane;
      switch_context(scheduler, fibers[threadIdx.x].context);
    });
    for (unsigned lane = 0; lane < lanes; ++lane) {
      require_same_place(first, first + lane);
      warp_values[lane] = fibers[first + lane].value;
    }
    if (fibers[first].state != State::kAtWarp) return;
    if (lanes < kLanes) fail("a warp operation in a partial warp", first, first + lanes - 1);
  }
}

void run_block() {
  do {
    in_order((blockDim.x + kLanes - 1) / kLanes, [](unsigned warp) { run_warp(warp * kLanes); });
    block_votes = 0;
    for (unsigned thread = 0; thread < blockDim.x; ++thread) {
      require_same_place(0, thread);
      block_votes += fibers[thread].value;
    }
  } while (fibers[0].state != State::kDone);
}

// This library's thread-local storage, which holds the __shared__ arrays and nothing else.
struct SharedMemory {
  void* begin = nullptr;
  size_t bytes = 0;

  SharedMemory() {
    static thread_local volatile char anchor;
    anchor = 0;  // The loader allocates the storage on first use.
    begin = const_cast<char*>(&anchor);
    dl_iterate_phdr(find, this);
  }

  static int find(dl_phdr_info* library, size_t, void* self) {
    auto& memory = *static_cast<SharedMemory*>(self);
    const uintptr_t offset = uintptr_t(memory.begin) - uintptr_t(library->dlpi_tls_data);
    for (int i = 0; i < library->dlpi_phnum; ++i) {
      if (library->dlpi_phdr[i].p_type != PT_TLS || offset >= library->dlpi_phdr[i].p_memsz) continue;
      memory.begin = library->dlpi_tls_data, memory.bytes = library->dlpi_phdr[i].p_memsz;
      return true;
    }
    return false;
  }

  void poison() const { std::memset(begin, 0xff, bytes); }  // NaN as a float, -1 as an integer
};

unsigned setting(const char* name, unsigned otherwise) {
  const char* value = std::getenv(name);
  return value ? std::atoi(value) : otherwise;
}

}  // namespace

int meet_block(bool vote, Site site) {
  wait(State::kAtBlock, vote, site);
  return block_votes;
}

const uint64_t* meet_warp(unsigned mask, uint64_t value, Site site) {
  wait(State::kAtWarp, value, site);
  if (mask != ~0u) fail("a warp operation with a partial mask", threadIdx.x, threadIdx.x);
  return warp_values;
}

void run_grid(unsigned blocks, unsigned threads, const std::function<void()>& kernel) {
  const std::lock_guard lock(one_grid_at_a_time);
  if (blocks < 1 || blocks > kMaxBlocks || threads < 1 || threads > kMaxThreads) {
    last_error = cudaErrorInvalidConfiguration;
    return;
  }
  while (fiber_count < threads) add_fiber();
  running_kernel = &kernel;
  descending = setting("SIMT_DESCENDING", 0);
  gridDim = std::min(blocks, setting("SIMT_MAX_BLOCKS", kMaxBlocks));
  blockDim = threads;
  const SharedMemory shared;
  in_order(gridDim.x, [&](unsigned block) {
    blockIdx = block;
    shared.poison();
    run_block();
  });
}

}  // namespace simt

cudaError_t cudaGetLastError() { return std::exchange(simt::last_error, cudaSuccess); }

// There is no device to select. The link binds this library's calls to these two, not to torch's.
AOTITorchError aoti_torch_create_device_guard(int32_t, DeviceGuardHandle*) { return AOTI_TORCH_SUCCESS; }
AOTITorchError aoti_torch_delete_device_guard(DeviceGuardHandle) { return AOTI_TORCH_SUCCESS; }
