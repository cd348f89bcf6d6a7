option(RVTEE_IDENTITY_KEYS "Give the soft device identity keys" ON)

if(RVTEE_IDENTITY_KEYS)
  find_package(Threads REQUIRED)
  add_library(firmware_identity STATIC
    identity/changes.c identity/files.c identity/identity.c identity/keyring.c identity/login.c
    identity/signing.c identity/ssh_keys.c identity/worker.c)
  target_include_directories(firmware_identity PUBLIC identity)
  target_compile_definitions(firmware_identity PRIVATE _GNU_SOURCE PUBLIC WITH_IDENTITY_KEYS)
  target_link_libraries(firmware_identity PUBLIC firmware_core Threads::Threads)
  target_sources(rvtee-device PRIVATE identity/file_rules.c)
  target_link_libraries(rvtee-device PRIVATE firmware_identity)
endif()
