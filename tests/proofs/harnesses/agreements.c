/* spare_agreement, with any agreements held. By the invariant, one that is held has an algorithm. */
#define SLOTS 2
#include "primitives.h"

#include "device.c"

static void copying(const uint8_t *to, const uint8_t *from, size_t size) {}

static void prove(void) {
    static const struct kex_algorithm kex;
    DEVICE->agreements = agreements;
    DEVICE->slot_count = SLOTS;
    uint32_t used = DEVICE->agreements_used = up_to(SLOTS);
    agreements[0].kex = used > 0 && maybe() ? &kex : NULL;
    agreements[1].kex = used > 1 && maybe() ? &kex : NULL;
    const struct agreement *spare = spare_agreement(DEVICE);
    CLAIM("handles", spare ? !spare->kex : agreements[0].kex && agreements[1].kex);
    CLAIM("invariant", used <= DEVICE->agreements_used && DEVICE->agreements_used <= SLOTS &&
                           IMPLIES(spare, spare - agreements < DEVICE->agreements_used));
    REACH("one that was used before", spare == &agreements[1] && used == SLOTS);
    REACH("a new one", spare == &agreements[1] && used < SLOTS);
}
