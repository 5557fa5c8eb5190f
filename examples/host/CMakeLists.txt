# docs/cpp.md says how to build and run this.
cmake_minimum_required(VERSION 3.22)
project(forces LANGUAGES CXX)
set(CMAKE_CXX_STANDARD 20)

# find_package(Torch) would do too, but asks for a CUDA toolkit.
set(TORCH_ROOT "" CACHE PATH "The folder with PyTorch's include and lib folders")
find_library(TORCH_CPU torch_cpu PATHS ${TORCH_ROOT}/lib NO_DEFAULT_PATH REQUIRED)
find_library(C10 c10 PATHS ${TORCH_ROOT}/lib NO_DEFAULT_PATH REQUIRED)
add_library(program OBJECT forces.cpp)
target_include_directories(program SYSTEM PRIVATE ${TORCH_ROOT}/include)
target_link_libraries(program PUBLIC ${TORCH_CPU} ${C10} ${CMAKE_DL_LIBS})

add_executable(forces)
target_link_libraries(forces PRIVATE program)

foreach(host dynamics decode)
  add_executable(${host} EXCLUDE_FROM_ALL ${host}.cpp)
  target_include_directories(${host} SYSTEM PRIVATE ${TORCH_ROOT}/include)
  target_link_libraries(${host} PRIVATE ${TORCH_CPU} ${C10} ${CMAKE_DL_LIBS})
endforeach()

find_package(jitfuse REQUIRED)
add_executable(fused_forces)
target_link_libraries(fused_forces PRIVATE program jitfuse::jitfuse)
