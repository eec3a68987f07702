# This and the pipeline's test link only the modules that they need, since ThreadSanitizer's build compiles those again.
nightglass_test(threads SOURCES scheduler_test.cc threads_test.cc LIBRARIES conformance_support)
set_tests_properties(threads PROPERTIES LABELS threads)

# A program of its own, because it replaces operator new.
nightglass_test(memory SOURCES counted_heap.cc memory_test.cc LIBRARIES conformance_support nightglass_engine)
