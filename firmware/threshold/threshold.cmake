# Programs of their own, so that the soft device neither loads libssl nor may open a socket.
if(RVTEE_IDENTITY_KEYS)
  find_package(OpenSSL 3.0 REQUIRED COMPONENTS Crypto SSL)
  add_library(firmware_threshold STATIC
    threshold/description.c threshold/partials.c threshold/refresh.c threshold/request.c threshold/sharing.c
    threshold/shelf.c)
  target_include_directories(firmware_threshold PUBLIC threshold identity)
  target_compile_definitions(firmware_threshold PUBLIC _GNU_SOURCE)
  target_link_libraries(firmware_threshold PUBLIC firmware_core Threads::Threads PRIVATE firmware_identity)

  set(networked threshold/calls.c threshold/startup.c threshold/tls.c ports/soft/sandbox.c ports/soft/vault.c)
  add_executable(rvtee-holder threshold/holder.c threshold/lobby.c identity/file_rules.c ${networked})
  target_compile_definitions(rvtee-holder PRIVATE WITH_SHARES)
  add_executable(rvtee-dealer threshold/dealer.c threshold/primes.c ${networked})
  foreach(program rvtee-holder rvtee-dealer)
    target_include_directories(${program} PRIVATE ports/soft)
    target_compile_definitions(${program} PRIVATE WITH_NETWORK)
    target_link_libraries(${program} PRIVATE firmware_threshold OpenSSL::SSL PkgConfig::SECCOMP)
  endforeach()

  add_library(rvtee-combiner MODULE threshold/combiner.c)
  set_target_properties(rvtee-combiner PROPERTIES PREFIX "")
  target_link_libraries(rvtee-combiner PRIVATE firmware_threshold)
  target_link_options(rvtee-combiner PRIVATE LINKER:--exclude-libs,ALL)

  install(TARGETS rvtee-holder rvtee-dealer rvtee-combiner DESTINATION pysecube/_native)
endif()
