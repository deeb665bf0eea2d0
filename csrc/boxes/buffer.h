// A vector for scratch memory: it leaves new elements uninitialised, and a large one lies on huge pages.
#pragma once

#include <cstdint>
#include <new>
#include <vector>

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace mmrot {

constexpr size_t kCacheLine = 64;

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
#ifdef MADV_HUGEPAGE
    if (unit == kHugePage) madvise(memory, bytes, MADV_HUGEPAGE);
#endif
    return static_cast<T*>(memory);
  }
  void deallocate(T* memory, size_t count) { ::operator delete(memory, std::align_val_t(alignment(count))); }

  void construct(T* element) { new (element) T; }

 private:
  static constexpr size_t kHugePage = 2 << 20;
  static size_t alignment(size_t count) { return count * sizeof(T) > kHugePage / 2 ? kHugePage : alignof(T); }
};

template <class T>
using Buffer = std::vector<T, ScratchAllocator<T>>;

}  // namespace mmrot
