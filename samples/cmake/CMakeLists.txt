# A C++ project on an installed xmem:
#
#     cmake -S samples/cmake -B build/cmake -DCMAKE_PREFIX_PATH=$HOME/.local
#     cmake --build build/cmake && build/cmake/fit
cmake_minimum_required(VERSION 3.16)
project(fit LANGUAGES CXX)
set(CMAKE_CXX_STANDARD 17)

find_package(xmem 0.1 CONFIG REQUIRED)

add_executable(fit fit.cpp)
target_link_libraries(fit PRIVATE xmem::xmem)

# The same program, which needs no libxmem.so to run.
add_executable(fit-static fit.cpp)
target_link_libraries(fit-static PRIVATE xmem::xmem_static)
