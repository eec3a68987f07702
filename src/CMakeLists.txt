# Each module may use only those above it.
add_subdirectory(base)
add_subdirectory(ops)
add_subdirectory(graph)
add_subdirectory(formats)
add_subdirectory(media)
add_subdirectory(backend)
