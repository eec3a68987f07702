# The front ends parse and print. They see the public headers and src/base, and none of the rest of src/.
find_package(nlohmann_json REQUIRED)

add_subdirectory(common)
add_subdirectory(serve)
add_subdirectory(cli)
add_subdirectory(darknet)
