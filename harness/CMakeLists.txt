# Each folder depends only on those before it.
add_subdirectory(tree)
add_subdirectory(formats)
add_subdirectory(trace)
