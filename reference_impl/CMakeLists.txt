# Each folder depends only on those before it.
add_subdirectory(backend)
add_subdirectory(model)
add_subdirectory(train)
add_subdirectory(faults)
add_subdirectory(cli)
