# find_package(jitfuse) gives the target jitfuse::jitfuse. `python -m jitfuse library-path --cmake` says where this is.
if(NOT TARGET jitfuse::jitfuse)
  get_filename_component(jitfuse_FOLDER "${CMAKE_CURRENT_LIST_DIR}" DIRECTORY)
  add_library(jitfuse::jitfuse SHARED IMPORTED)
  # A program that calls none of its functions still needs it loaded.
  set_target_properties(jitfuse::jitfuse PROPERTIES
    IMPORTED_LOCATION "${jitfuse_FOLDER}/libjitfuse.so"
    IMPORTED_SONAME libjitfuse.so
    INTERFACE_INCLUDE_DIRECTORIES "${jitfuse_FOLDER}/include"
    INTERFACE_LINK_OPTIONS "LINKER:--no-as-needed")
endif()
