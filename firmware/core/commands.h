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
};

enum status command_kex_start(struct call *call);
enum status command_kex_finish(struct call *call);
enum status command_activate_out(struct call *call);
enum status command_activate_in(struct call *call);
enum status command_seal(struct call *call);
enum status command_open(struct call *call);

#endif
