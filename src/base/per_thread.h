#pragma once

#if defined(__MINGW32__)
#include <pthread.h>

#include <new>
#endif

namespace nightglass {

/// The calling thread's own `T`, which is destroyed when the thread ends.
template <class T>
T& per_thread() {
#if defined(__MINGW32__)
  // MinGW frees a thread_local's memory before it runs the destructor.
  static const pthread_key_t kKey = [] {
    pthread_key_t key{};
    if (::pthread_key_create(&key, [](void* value) { delete static_cast<T*>(value); }) != 0) throw std::bad_alloc();
    return key;
  }();
  if (void* value = ::pthread_getspecific(kKey)) return *static_cast<T*>(value);
  T* value = new T();
  ::pthread_setspecific(kKey, value);
  return *value;
#else
  thread_local T value;
  return value;
#endif
}

}  // namespace nightglass
