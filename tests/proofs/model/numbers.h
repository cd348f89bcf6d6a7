/* Stand-ins for the helpers that walk through a number or a name-list byte by byte.
 *
 * Their loops would have to be unrolled for the longest input. So harnesses/helpers.c proves of each, for
 * short inputs, what its stand-in promises here, and the exchange is then proved for far longer ones. */
#include "connection.h"

/* All ones, so that it serves as a mask, which changes no size and spares the solver the high bits. */
#define MAX_ARGUMENTS 0xfff

/* The arguments of an exchange, after the core has moved them to private memory. */
static uint8_t *arguments;

static struct bytes any_arguments(void) {
    size_t size = up_to(MAX_ARGUMENTS);
    arguments = __CPROVER_allocate(size, false);
    return (struct bytes){arguments, size};
}

static void copying(const uint8_t *to, const uint8_t *from, size_t size) {}

static uint8_t byte_at(const uint8_t *at) {
    return SAME_OBJECT(at, arguments) ? arguments[OFFSET(at)] : nondet_u8();
}

/* Where a field lies does not matter here, and a chain of sums is slow to solve. */
struct bytes any_field(struct reader *reader, size_t size) {
    CLAIM("memory", SAME_OBJECT(reader->next, arguments) && __CPROVER_r_ok(reader->next, reader->left));
    if (size > reader->left) {
        reader->overrun = true;
        reader->left = size = 0;
    }
    struct bytes field = {arguments + up_to(MAX_ARGUMENTS), size & MAX_ARGUMENTS};
    reader->left = (reader->left - size) & MAX_ARGUMENTS;
    reader->next = arguments + up_to(MAX_ARGUMENTS);
    ASSUME(__CPROVER_r_ok(field.data, size) && __CPROVER_r_ok(reader->next, reader->left));
    return field;
}

struct bytes any_digits(struct bytes number) {
    reads_private(number.data, number.size);
    CLAIM("memory", number.size <= MAX_ARGUMENTS);
    size_t zeros = up_to(MAX_ARGUMENTS);
    ASSUME(zeros <= number.size);
    ASSUME(zeros == 0 || byte_at(number.data) == 0);
    ASSUME(zeros == number.size || byte_at(number.data + zeros) != 0);
    return (struct bytes){number.data + zeros, (number.size - zeros) & MAX_ARGUMENTS};
}

bool any_top_bit(struct bytes number) {
    reads_private(number.data, number.size);
    return number.size && maybe();
}

size_t any_bit_count(struct bytes number) {
    reads_private(number.data, number.size);
    size_t count = up_to(8 * MAX_ARGUMENTS);
    ASSUME(count <= 8 * number.size);
    return count;
}

bool any_range(struct bytes number, struct bytes prime) {
    CLAIM("memory", prime.size > 0);
    reads_private(prime.data, prime.size);
    return any_digits(number).size <= prime.size && maybe();
}

bool any_listing(struct bytes names, const char *name) {
    reads_private(names.data, names.size);
    return maybe();
}

const struct kex_algorithm *any_kex(struct bytes name) {
    reads_private(name.data, name.size);
    return maybe() ? &chosen_kex : NULL;
}

const struct cipher_algorithm *any_cipher(struct bytes name) {
    struct cipher_algorithm *row = __CPROVER_allocate(sizeof *row, false);
    reads_private(name.data, name.size);
    *row = ANY_OF(ciphers);
    return maybe() ? row : NULL;
}

/* No MAC has the empty name. */
const struct mac_algorithm *any_mac(struct bytes name) {
    struct mac_algorithm *row = __CPROVER_allocate(sizeof *row, false);
    reads_private(name.data, name.size);
    *row = ANY_OF(macs);
    return name.size && maybe() ? row : NULL;
}

bool any_zeros(const volatile void *memory, size_t size) {
    CLAIM("memory", IS_FIELD(memory, size, *AGREEMENT));
    return maybe();
}
