/* A request while a holder serves it. Each command starts and ends with the shelf to itself. */
#ifndef FIRMWARE_THRESHOLD_REQUEST_H
#define FIRMWARE_THRESHOLD_REQUEST_H

#include "shelf.h"

struct request {
    const struct party *caller;
    struct reader in;
    struct writer out;
    /* For a command on one key. `live` is on the shelf, and `copy` is as the request found it. */
    struct holding *live, *copy;
    struct description key;
    uint32_t place;
    char remark[64]; /* For the log. */
};

/* Around slow work, so that other requests go on. Afterwards `live` is NULL if the key has been deleted. */
void request_leave_shelf(struct request *request);
void request_return_to_shelf(struct request *request);

/* Gives the response's size. `response` has room for MAX_FRAME bytes. Any thread may call it. */
size_t request_serve(const struct party *caller, struct bytes message, uint8_t *response);

#endif
