# setup.py drives this file, and tells it where PyTorch and CUDA's headers are.
cmake_minimum_required(VERSION 3.22)
project(jitfuse LANGUAGES CXX)

set(TORCH_ROOT "" CACHE PATH "The folder with PyTorch's include and lib folders")
set(TORCH_CXX11_ABI 1 CACHE STRING "The value of _GLIBCXX_USE_CXX11_ABI that PyTorch was built with")
set(TORCH_VERSION "" CACHE STRING "The version of that PyTorch, such as 2.11.0")
set(CUDA_HEADER_HINTS "" CACHE STRING "Folders to look for cuda.h and nvrtc.h in")
set(JITFUSE_SANITIZE "" CACHE STRING "What to give to -fsanitize. It leaves out all that needs PyTorch")
option(JITFUSE_TESTS "Build the tests of the core" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
string(REPLACE "." "," release "${TORCH_VERSION}")
add_compile_definitions(_GLIBCXX_USE_CXX11_ABI=${TORCH_CXX11_ABI} JITFUSE_TORCH_RELEASE=${release})
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)

if(JITFUSE_SANITIZE)
  add_compile_options(-fsanitize=${JITFUSE_SANITIZE} -O0 -g1)
  add_link_options(-fsanitize=${JITFUSE_SANITIZE})
endif()

find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
endif()

# PyTorch's own CMake package would ask for a whole CUDA toolkit. Only its device-independent half
# is linked; the driver and NVRTC are loaded at run time, so of those the headers are enough.
find_library(TORCH_CPU torch_cpu PATHS ${TORCH_ROOT}/lib NO_DEFAULT_PATH NO_CACHE REQUIRED)
find_library(C10 c10 PATHS ${TORCH_ROOT}/lib NO_DEFAULT_PATH NO_CACHE REQUIRED)
add_library(torch INTERFACE)
target_include_directories(torch SYSTEM INTERFACE ${TORCH_ROOT}/include)
target_link_libraries(torch INTERFACE ${TORCH_CPU} ${C10})

set(cuda_folders ${CUDA_HEADER_HINTS} $ENV{CUDA_HOME}/include /usr/local/cuda/include)
find_path(CUDA_HEADERS cuda.h HINTS ${cuda_folders} NO_CACHE REQUIRED)
find_path(NVRTC_HEADERS nvrtc.h HINTS ${cuda_folders} NO_CACHE REQUIRED)
# The header of PyTorch's CUDA allocator includes the runtime's, of which NVIDIA's wheels lack a part.
find_path(RUNTIME_HEADERS crt/host_defines.h HINTS ${cuda_folders} NO_CACHE REQUIRED)

file(GLOB embedded CONFIGURE_DEPENDS csrc/codegen/device/*.cuh csrc/device/*.cuh)
list(JOIN embedded "|" embedded_list)
add_custom_command(
  OUTPUT embedded.cpp
  COMMAND ${CMAKE_COMMAND} -DOUTPUT=embedded.cpp -DFILES=${embedded_list}
          -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
  DEPENDS ${embedded} cmake/embed.cmake
  VERBATIM)

# Everything but the bindings. It links no Python. Headers and templates take most of the compiler's
# time, so each folder is one translation unit, and the private names of its files must differ.
set(folders support ir autodiff schedule transforms fusion kernel lowering codegen device compile
            runtime)
if(NOT JITFUSE_SANITIZE)
  list(APPEND folders eager bytecode plan backward trace inspect region torchscript)
endif()
add_library(jitfuse_core SHARED embedded.cpp)
set_target_properties(jitfuse_core PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
foreach(folder IN LISTS folders)
  file(GLOB sources CONFIGURE_DEPENDS csrc/${folder}/*.cpp)
  target_sources(jitfuse_core PRIVATE ${sources})
  set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${folder})
endforeach()
target_include_directories(jitfuse_core PUBLIC csrc)
target_include_directories(jitfuse_core SYSTEM PRIVATE ${CUDA_HEADERS} ${NVRTC_HEADERS} ${RUNTIME_HEADERS})
target_compile_options(jitfuse_core PRIVATE -fno-semantic-interposition)
target_link_options(jitfuse_core PRIVATE LINKER:-Bsymbolic-functions LINKER:--no-undefined)
# PyTorch keeps pointers to its functions.
target_link_options(jitfuse_core PRIVATE LINKER:-z,nodelete)
target_link_libraries(jitfuse_core PRIVATE torch ${CMAKE_DL_LIBS})
set_target_properties(jitfuse_core PROPERTIES INSTALL_RPATH "$ORIGIN/../torch/lib")

# Lowerings are named after their operators, and those names clash. They share a precompiled header.
if(NOT JITFUSE_SANITIZE)
  file(GLOB sources CONFIGURE_DEPENDS csrc/aten/*.cpp)
  add_library(lowerings OBJECT ${sources})
  target_include_directories(lowerings PRIVATE csrc)
  target_compile_options(lowerings PRIVATE -fno-semantic-interposition)
  target_precompile_headers(lowerings PRIVATE csrc/aten/table.h <algorithm> <cmath> <ranges>)
  target_sources(jitfuse_core PRIVATE $<TARGET_OBJECTS:lowerings>)
endif()

# pybind11 is the copy in PyTorch's headers.
find_package(Python COMPONENTS Interpreter Development.Module REQUIRED)
find_library(TORCH_PYTHON torch_python PATHS ${TORCH_ROOT}/lib NO_DEFAULT_PATH NO_CACHE REQUIRED)
file(GLOB sources CONFIGURE_DEPENDS csrc/bindings/*.cpp)
Python_add_library(_C MODULE WITH_SOABI ${sources})
target_include_directories(_C SYSTEM PRIVATE ${TORCH_ROOT}/include)
target_compile_options(_C PRIVATE -O1)
target_link_libraries(_C PRIVATE jitfuse_core torch ${TORCH_PYTHON})
set_target_properties(_C PROPERTIES UNITY_BUILD ON CXX_VISIBILITY_PRESET hidden INSTALL_RPATH "$ORIGIN")

# What a C++ host loads. It links no PyTorch.
add_library(jitfuse SHARED csrc/host/host.cpp)
target_include_directories(jitfuse PRIVATE csrc)
target_compile_definitions(jitfuse PRIVATE JITFUSE_TORCH_VERSION="${TORCH_VERSION}")
target_link_libraries(jitfuse PRIVATE ${CMAKE_DL_LIBS})
file(WRITE ${PROJECT_BINARY_DIR}/torch_version.txt ${TORCH_VERSION})

install(TARGETS jitfuse_core jitfuse _C LIBRARY DESTINATION .)
install(FILES ${PROJECT_BINARY_DIR}/torch_version.txt DESTINATION .)
install(FILES csrc/host/jitfuse.h DESTINATION include)
install(FILES cmake/jitfuseConfig.cmake DESTINATION cmake)

if(JITFUSE_TESTS)
  find_package(GTest REQUIRED)
  file(GLOB test_sources CONFIGURE_DEPENDS tests/core/*.cpp)
  if(JITFUSE_SANITIZE)
    list(FILTER test_sources EXCLUDE REGEX bytecode_test)
  endif()
  add_executable(core_tests ${test_sources})
  target_include_directories(core_tests PRIVATE .)
  target_compile_options(core_tests PRIVATE -O0)
  target_link_libraries(core_tests PRIVATE jitfuse_core torch GTest::gtest_main)

  # Only so that clang-tidy knows how the example is compiled.
  add_library(example OBJECT EXCLUDE_FROM_ALL examples/host/forces.cpp examples/host/dynamics.cpp)
  target_link_libraries(example PRIVATE torch)

  # It has the driver's own name, so that once a test has loaded it, it is the one that the core finds.
  add_library(mock_driver SHARED tests/mock/driver.cpp)
  set_target_properties(mock_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY mock)
  target_include_directories(mock_driver SYSTEM PRIVATE ${CUDA_HEADERS})
  add_dependencies(core_tests mock_driver)
  target_compile_definitions(core_tests PRIVATE MOCK_DRIVER="$<TARGET_FILE:mock_driver>")
endif()
