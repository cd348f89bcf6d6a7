/* What the sandbox must allow for files.c. */
#ifndef FIRMWARE_FILE_RULES_H
#define FIRMWARE_FILE_RULES_H

#include <seccomp.h>

#include "files.h"

/* Call after files_start. Returns 0 or a negative errno, as libseccomp does. */
int allow_store_files(scmp_filter_ctx filter, const struct store *store);

#endif
