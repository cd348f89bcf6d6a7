/* The commands behind device.c's table. Each runs only on a connection of the caller, in an allowed state. */
#ifndef FIRMWARE_COMMANDS_H
#define FIRMWARE_COMMANDS_H

#include "device.h"

struct call {
    struct device *device;
    struct link *link;
    struct connection *connection;
    struct reader in;
    struct writer out;
    uint32_t command;
};

/* Commands that a port adds. Each request that the core does not know goes, in private memory, to one
 * extension after another, until the answer is not STATUS_UNKNOWN_COMMAND. */
struct extension {
    enum status (*run)(struct call *call);
    void (*drop_link)(struct link *link);
};

/* `given` has HANDLE_SIZE bytes. NULL unless it is the handle of an open connection of this link. */
struct connection *find_connection(struct device *device, const struct link *link, struct bytes given);
/* One that no connection holds, or NULL. It is taken by agreement_start, and given back by a wipe. */
struct agreement *spare_agreement(struct device *device);

enum status command_kex_start(struct call *call);
enum status command_kex_finish(struct call *call);
enum status command_activate_out(struct call *call);
enum status command_activate_in(struct call *call);
enum status command_seal(struct call *call);
enum status command_open(struct call *call);

#endif
