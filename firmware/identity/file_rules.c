/* seccomp cannot read a path, so a name is admitted by its address in read-only memory. */
#include "file_rules.h"

#include <fcntl.h>

#define NAMED(argument, name)                                                                                \
    { argument, SCMP_CMP_EQ, (uintptr_t)(name), 0 }

int allow_store_files(scmp_filter_ctx filter, const struct store *store) {
    const struct {
        const char *call;
        unsigned count;
        struct scmp_arg_cmp conditions[2];
    } rules[] = {
        {.call = "lseek"},
        {.call = "_llseek"},
        {.call = "pread64"},
        {.call = "pwrite64"},
        {.call = "fsync"},
        {.call = "flock"},
        {"openat", 1, {NAMED(1, store->name)}},
        {"openat", 1, {NAMED(1, store->draft)}},
        {"openat", 1, {NAMED(1, store->lock)}},
        {"unlinkat", 1, {NAMED(1, store->draft)}},
        {"renameat", 2, {NAMED(1, store->draft), NAMED(3, store->name)}},
        {"renameat2", 2, {NAMED(1, store->draft), NAMED(3, store->name)}},
    };
    int result = 0;
    for (size_t i = 0; result == 0 && i < sizeof rules / sizeof *rules; i++)
        result = seccomp_rule_add_array(filter, SCMP_ACT_ALLOW, seccomp_syscall_resolve_name(rules[i].call),
                                        rules[i].count, rules[i].conditions);
    const struct scmp_arg_cmp only_a_folder = {2, SCMP_CMP_MASKED_EQ, O_DIRECTORY | O_ACCMODE | O_CREAT,
                                               O_DIRECTORY};
    if (result == 0 && files_host_names_folder())
        result = seccomp_rule_add_array(filter, SCMP_ACT_ALLOW, SCMP_SYS(openat), 1, &only_a_folder);
    return result;
}
