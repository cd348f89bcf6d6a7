/* The leak monitor's inner loops: a tag for each piece of some data, and a set of tags that is searched at
 * every offset. The caller owns all memory, and calls do not overlap.
 *
 * A tag is the keyed hash of a hash table. It authenticates nothing. */
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define EXPORTED __attribute__((visibility("default")))

enum {
    STRIDE = 16,
    PIECE = 3 * STRIDE,
    WORDS = PIECE / 8,
    FILTER_BITS = 16,
    SLOT_BITS = 19,
    SLOTS = 1 << SLOT_BITS,
    OWNER_MASK = (1 << 20) - 1,
    BLOCK = 256,
};

/* All zeros is an empty one. */
struct sieve {
    uint64_t count;
    /* A Bloom filter, which fits a core's cache as the slots do not. */
    uint64_t filter[1 << FILTER_BITS];
    /* A tag's low bits choose its slot, and there give way to its owner. */
    uint64_t slots[SLOTS];
};

__extension__ typedef unsigned __int128 wide;

static uint64_t fold(uint64_t one, uint64_t other) {
    wide product = (wide)one * other;
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

static uint64_t word_at(const uint8_t *piece, size_t index) {
    uint64_t word;
    memcpy(&word, piece + index * sizeof word, sizeof word);
    return word;
}

static uint64_t tag_of(const uint64_t *key, const uint8_t *piece) {
    uint64_t sum = 0;
    for (size_t i = 0; i < WORDS; i += 2)
        sum += fold(word_at(piece, i) ^ key[i], word_at(piece, i + 1) ^ key[i + 1]);
    return sum | 1ull << 63;
}

static size_t cell_of(uint64_t tag) {
    return (size_t)(tag >> 32) & ((1 << FILTER_BITS) - 1);
}

static uint64_t bits_of(uint64_t tag) {
    return 1ull << (tag >> 20 & 63) | 1ull << (tag >> 26 & 63);
}

/* The slot that has the tag, or the empty one where it belongs. */
static size_t slot_of(const struct sieve *sieve, uint64_t tag) {
    size_t slot = tag & (SLOTS - 1);
    while (sieve->slots[slot] && (sieve->slots[slot] ^ tag) > OWNER_MASK)
        slot = (slot + 1) & (SLOTS - 1);
    return slot;
}

/* Runs of zeros, padding and rulers turn up everywhere. */
static bool is_telling(const uint8_t *piece) {
    uint8_t counts[256] = {0};
    unsigned different = 0;
    for (size_t i = 0; i < PIECE; i++) {
        different += !counts[piece[i]];
        if (++counts[piece[i]] > PIECE * 3 / 4)
            return false;
    }
    return different > 4;
}

EXPORTED size_t sieve_size(void) {
    return sizeof(struct sieve);
}

/* `key` has PIECE bytes, and `data` has `count` pieces that start STRIDE apart. */
EXPORTED void sieve_tag(const uint8_t *key, const uint8_t *data, size_t count, uint64_t *tags) {
    uint64_t words[WORDS];
    memcpy(words, key, PIECE);
    for (size_t i = 0; i < count; i++)
        tags[i] = tag_of(words, data + i * STRIDE);
}

/* False, with nothing added, if there is no room. */
EXPORTED bool sieve_add(struct sieve *sieve, const uint64_t *tags, size_t count, size_t owner) {
    if (owner > OWNER_MASK || count >= SLOTS - sieve->count)
        return false;
    for (size_t i = 0; i < count; i++) {
        uint64_t *slot = &sieve->slots[slot_of(sieve, tags[i])];
        sieve->count += !*slot;
        *slot = (tags[i] & ~(uint64_t)OWNER_MASK) | owner;
        sieve->filter[cell_of(tags[i])] |= bits_of(tags[i]);
    }
    return true;
}

/* `found` has a byte for each of the first `owners`. */
struct search {
    const struct sieve *sieve;
    uint8_t *found;
    size_t owners;
};

/* Marks the owner of `piece`, if it has one. `dull` is the last tag that was found and told nothing. */
static void look_up(const struct search *search, uint64_t tag, const uint8_t *piece, uint64_t *dull) {
    uint64_t slot = search->sieve->slots[slot_of(search->sieve, tag)];
    size_t owner = slot & OWNER_MASK;
    if (!slot || owner >= search->owners || search->found[owner])
        return;
    if (is_telling(piece))
        search->found[owner] = 1;
    else
        *dull = tag;
}

/* Marks, in each search, the owners that have a telling piece in `data`. It works a block at a time, since
 * the cache misses of a short loop overlap. */
EXPORTED void sieve_find(const struct search *searches, size_t count, const uint8_t *key, const uint8_t *data,
                         size_t size) {
    uint64_t words[WORDS], tags[BLOCK], bits[BLOCK], dull = 0;
    uint16_t passed[BLOCK];
    memcpy(words, key, PIECE);
    for (size_t start = 0; start + PIECE <= size; start += BLOCK) {
        size_t left = size - PIECE - start + 1, pieces = left < BLOCK ? left : BLOCK;
        for (size_t at = 0; at < pieces; at++) {
            tags[at] = tag_of(words, data + start + at);
            bits[at] = bits_of(tags[at]);
        }
        for (const struct search *search = searches; search < searches + count; search++) {
            const struct sieve *sieve = search->sieve;
            size_t candidates = 0;
            for (uint16_t at = 0; at < pieces; at++) {
                if (!(~sieve->filter[cell_of(tags[at])] & bits[at]) && tags[at] != dull) {
                    __builtin_prefetch(&sieve->slots[tags[at] & (SLOTS - 1)]);
                    passed[candidates++] = at;
                }
            }
            for (size_t i = 0; i < candidates; i++)
                look_up(search, tags[passed[i]], data + start + passed[i], &dull);
        }
    }
}
