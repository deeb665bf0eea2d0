// A vector for scratch memory: it leaves new elements uninitialised, and a large one lies on huge pages.
// From a kilobyte up it starts on a cache line. Below that, aligning would cost more than it gains.
#pragma once

#include <cstdint>
#include <new>
#include <vector>

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace mmrot {

constexpr size_t kCacheLine = 64, kHugePage = 2 << 20;

// For the whole huge pages in the range, of which there must be one.
inline void prefer_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  const auto begin = reinterpret_cast<uintptr_t>(data);
  const uintptr_t first = (begin + kHugePage - 1) & -kHugePage, last = (begin + bytes) & -kHugePage;
  madvise(reinterpret_cast<void*>(first), last - first, MADV_HUGEPAGE);
#endif
}

template <class T>
struct ScratchAllocator {
  using value_type = T;

  ScratchAllocator() = default;
  template <class Other>
  ScratchAllocator(const ScratchAllocator<Other>&) {}
  bool operator==(const ScratchAllocator&) const { return true; }
  bool operator!=(const ScratchAllocator&) const { return false; }

  size_t max_size() const { return (PTRDIFF_MAX - kHugePage) / sizeof(T); }

  T* allocate(size_t count) {
    const size_t unit = alignment(count), bytes = (count * sizeof(T) + unit - 1) / unit * unit;
    void* memory = ::operator new(bytes, std::align_val_t(unit));
    if (unit == kHugePage) prefer_huge_pages(memory, bytes);
    return static_cast<T*>(memory);
  }
  void deallocate(T* memory, size_t count) { ::operator delete(memory, std::align_val_t(alignment(count))); }

  void construct(T* element) { new (element) T; }

 private:
  static size_t alignment(size_t count) {
    const size_t bytes = count * sizeof(T);
    if (bytes > kHugePage / 2) return kHugePage;
    return bytes >= 1024 && alignof(T) < kCacheLine ? kCacheLine : alignof(T);
  }
};

template <class T>
using Buffer = std::vector<T, ScratchAllocator<T>>;

}  // namespace mmrot
