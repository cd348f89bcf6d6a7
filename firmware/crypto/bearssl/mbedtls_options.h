/* BearSSL has Poly1305 only inside RFC 8439's AEAD, and OpenSSH's construction needs it bare. So this one
 * primitive comes from Mbed TLS. */
#define MBEDTLS_POLY1305_C
