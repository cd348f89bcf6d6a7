find_package(OpenSSL 3.0 REQUIRED COMPONENTS Crypto)
find_package(PkgConfig REQUIRED)
pkg_check_modules(SECCOMP REQUIRED IMPORTED_TARGET libseccomp)

add_library(firmware_core STATIC
  core/agreement.c core/algorithms.c core/device.c core/exchange.c core/keys.c core/packets.c core/selftest.c
  crypto/openssl/agreement.c crypto/openssl/hashes.c crypto/openssl/symmetric.c)
target_include_directories(firmware_core PUBLIC core crypto crypto/openssl)
target_link_libraries(firmware_core PUBLIC OpenSSL::Crypto)

add_executable(rvtee-device ports/soft/main.c ports/soft/process.c ports/soft/sandbox.c ports/soft/server.c ports/soft/vault.c)
target_compile_definitions(rvtee-device PRIVATE _GNU_SOURCE)
target_link_libraries(rvtee-device PRIVATE firmware_core PkgConfig::SECCOMP)

include(identity/identity.cmake)
include(seals/seals.cmake)
include(attest/attest.cmake)
include(threshold/threshold.cmake)
