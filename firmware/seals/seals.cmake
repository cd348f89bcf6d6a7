# Seals use the files, the worker and the signing of identity keys.
include(CMakeDependentOption)
cmake_dependent_option(RVTEE_SEALS "Let the soft device seal traces" ON RVTEE_IDENTITY_KEYS OFF)

if(RVTEE_SEALS)
  add_library(firmware_seals STATIC seals/ledger.c seals/seals.c)
  target_include_directories(firmware_seals PUBLIC seals)
  target_compile_definitions(firmware_seals PRIVATE _GNU_SOURCE PUBLIC WITH_SEALS)
  target_link_libraries(firmware_seals PUBLIC firmware_identity)
  target_link_libraries(rvtee-device PRIVATE firmware_seals)
endif()
