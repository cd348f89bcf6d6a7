/* KEX_START, with any arguments. */
#include "numbers.h"

/* harnesses/agreements.c proves that the real one gives only a free one. */
struct agreement *spare_agreement(struct device *device) {
    return maybe() ? AGREEMENT : NULL;
}

static void prove(void) {
    struct call call = any_call(any_arguments());
    const struct agreement *agreement = AGREEMENT;
    ASSUME(before.state == AWAIT_KEX_START);
    bool started = command_kex_start(&call) == STATUS_OK;
    check_call(&call, NULL);
    CLAIM("states", CONNECTION->state == (started ? AWAIT_KEX_FINISH : AWAIT_KEX_START));

    REACH("a hybrid with ML-KEM in the device", started && agreement->with_mlkem);
    REACH("a fixed group", started && agreement->kex->kind == KEX_FIXED_GROUP);
    REACH("the largest group exchange",
          started && agreement->kex->kind == KEX_GROUP_EXCHANGE && agreement->value_size == MAX_GROUP_SIZE);
}
