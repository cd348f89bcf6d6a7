#include "sandbox.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <seccomp.h>

#if defined WITH_IDENTITY_KEYS || defined WITH_SHARES
#include "file_rules.h"
#endif
#ifdef WITH_SHARES
#include "shelf.h"
#endif
#ifdef WITH_SEALS
#include "ledger.h"
#endif

static bool close_from(int first) {
#ifdef SYS_close_range
    if (syscall(SYS_close_range, first, ~0u, 0) == 0)
        return true;
#endif
    DIR *descriptors = opendir("/proc/self/fd");
    if (!descriptors)
        return false;
    for (const struct dirent *entry; (entry = readdir(descriptors));) {
        int descriptor = atoi(entry->d_name);
        if (descriptor >= first && descriptor != dirfd(descriptors))
            close(descriptor);
    }
    return closedir(descriptors) == 0;
}

bool sandbox_isolate(int first_unwanted) {
    const struct rlimit no_core = {0, 0};
    return close_from(first_unwanted) && prctl(PR_SET_DUMPABLE, 0) == 0 &&
           setrlimit(RLIMIT_CORE, &no_core) == 0;
}

/* By name, since architectures differ in which of these exist. */
static const char *const allowed[] = {
    "poll",
    "ppoll",
    "ppoll_time64",
    "recv",
    "recvfrom",
    "send",
    "sendto",
    "sendmsg",
    "accept4",
    "getsockopt",
    "close",
    "memfd_create",
    "ftruncate",
    "ftruncate64",
    "fcntl",
    "fcntl64",
    "brk",
    "munmap",
    "madvise",
    "mlock",
    "getrandom",
    "getpid",
    "getppid",
    "futex",
    "time",
    "gettimeofday",
    "clock_gettime",
    "clock_gettime64",
    "restart_syscall",
    "rt_sigreturn",
    "exit_group",
#ifdef WITH_NETWORK
    "connect",
    "setsockopt",
    "read",
    "write",
#endif
#ifdef WITH_SHARES
    "fstat",
    "fstat64",
    "newfstatat",
    "statx",
#endif
#ifdef SANDBOX_FURTHER_CALLS
    SANDBOX_FURTHER_CALLS,
#endif
#ifdef __SANITIZE_ADDRESS__
    "sigaltstack", /* The sanitizer asks for it at each C++ exception. */
    "write",       /* For a sanitizer's report. */
    "sigaltstack",
#endif
};

static int allow(scmp_filter_ctx filter, const char *name, unsigned conditions,
                 struct scmp_arg_cmp condition) {
    int number = seccomp_syscall_resolve_name(name);
    if (number == __NR_SCMP_ERROR)
        return 0;
    return seccomp_rule_add_array(filter, SCMP_ACT_ALLOW, number, conditions, &condition);
}

bool sandbox_confine(void) {
    /* An error, not death: another release of libc or libcrypto may try a call that it can do without. */
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(EPERM));
    const struct scmp_arg_cmp not_executable = {2, SCMP_CMP_MASKED_EQ, PROT_EXEC, 0};
    int result = filter ? 0 : -ENOMEM;
    for (size_t i = 0; result == 0 && i < sizeof allowed / sizeof *allowed; i++)
        result = allow(filter, allowed[i], 0, not_executable);
    if (result == 0)
        result = allow(filter, "mmap", 1, not_executable);
    if (result == 0)
        result = allow(filter, "mmap2", 1, not_executable);
#ifdef WITH_NETWORK
    if (result == 0)
        result = allow(filter, "socket", 1, (struct scmp_arg_cmp){0, SCMP_CMP_EQ, AF_INET, 0});
    if (result == 0)
        result = allow(filter, "socket", 1, (struct scmp_arg_cmp){0, SCMP_CMP_EQ, AF_INET6, 0});
#endif
#if defined WITH_IDENTITY_KEYS || defined WITH_SHARES
    if (result == 0)
        result = seccomp_attr_set(filter, SCMP_FLTATR_CTL_TSYNC, 1); /* For the worker threads too. */
#endif
#ifdef WITH_SHARES
    if (result == 0)
        result = allow_store_files(filter, &share_store);
#endif
#ifdef WITH_IDENTITY_KEYS
    if (result == 0)
        result = allow_store_files(filter, &key_store);
#endif
#ifdef WITH_SEALS
    if (result == 0)
        result = allow_store_files(filter, &seal_store);
#endif
    if (result == 0)
        result = seccomp_load(filter);
    seccomp_release(filter);
    errno = -result;
    return result == 0;
}
