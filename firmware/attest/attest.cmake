if(RVTEE_IDENTITY_KEYS) # For its state folder.
  target_sources(rvtee-device PRIVATE
    attest/attester.c attest/hasher.c attest/peers.c attest/report.c
    attest/request.c attest/state.c attest/survey.c attest/target.c)
  target_include_directories(rvtee-device PRIVATE attest ports/soft)
  target_compile_definitions(rvtee-device PRIVATE WITH_ATTESTER _FILE_OFFSET_BITS=64)
endif()
