cmake_minimum_required(VERSION 3.18)
project(ropecheck LANGUAGES C)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(DEFINITION frequencies.c frequencies_f64.c angles.c rotate.c)
set(OWN_SOURCES ${DEFINITION} interfaces.c fast_rotate.c fast_profiles.c compare.c machine.c
    exit_guard.c float_mode.c)
set(ORACLE ${CMAKE_CURRENT_SOURCE_DIR}/../oracle_c)
set(GENERATED ${CMAKE_CURRENT_BINARY_DIR})

add_custom_command(
  OUTPUT ${GENERATED}/_native.c ${GENERATED}/_port_abi.py
  COMMAND Python::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/emit_bindings.py ${GENERATED}
  DEPENDS emit_bindings.py ropecheck.h reference.h fast.h exit_guard.h float_mode.h
          ${ORACLE}/score.h)

add_custom_target(plotly ALL
  COMMAND Python::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/bundle_plotly.py ${GENERATED}/plotly)

python_add_library(_native MODULE WITH_SOABI ${GENERATED}/_native.c ${OWN_SOURCES}
                   ${ORACLE}/score.c)
target_include_directories(_native PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(_native PRIVATE m)

# These come after the user's CFLAGS, which must not be able to change a result.
set(EXACT -Wall -Wextra -fno-fast-math -ffp-contract=off)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  # With FMA on offer GCC fuses a complex product whatever -ffp-contract says. The fast paths,
  # which avoid that shape, ask for their instruction sets function by function.
  list(APPEND EXACT -mno-fma -mno-avx512f)
endif()
set_source_files_properties(${OWN_SOURCES} PROPERTIES COMPILE_OPTIONS "${EXACT}")
# Neither flag changes a value. Without them a square root or a choice keeps a loop scalar.
set_source_files_properties(${ORACLE}/score.c PROPERTIES COMPILE_OPTIONS
  "${EXACT};-fno-math-errno;-fno-trapping-math")

list(JOIN EXACT " " EXACT_TEXT)
string(REGEX REPLACE "[\"\\;]" "" ALL_FLAGS "${CMAKE_C_FLAGS} ${CMAKE_C_FLAGS_RELEASE} ${EXACT_TEXT}")
string(STRIP "${ALL_FLAGS}" ALL_FLAGS)
set_source_files_properties(machine.c PROPERTIES COMPILE_DEFINITIONS
  "RC_COMPILER=\"${CMAKE_C_COMPILER_ID} ${CMAKE_C_COMPILER_VERSION}\";RC_FLAGS=\"${ALL_FLAGS}\"")

install(TARGETS _native DESTINATION ropecheck)
install(FILES ${GENERATED}/_port_abi.py DESTINATION ropecheck)
install(FILES ${DEFINITION} as_port.c ropecheck.h reference.h core.h narrow.h real.h
        DESTINATION ropecheck/_data/c)
install(DIRECTORY ${GENERATED}/plotly DESTINATION ropecheck/_data)
install(DIRECTORY ../cases/ DESTINATION ropecheck/_data/cases FILES_MATCHING PATTERN "*.safetensors")
