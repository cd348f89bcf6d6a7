#include "attester.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "file_rules.h"
#include "peers.h"
#include "process.h"
#include "selftest.h"
#include "state.h"
#include "survey.h"
#include "vault.h"

/* By name, since architectures differ in which of these exist. */
static const char allowed[][20] = {
    "poll",       "ppoll",         "ppoll_time64",    "accept4",         "getsockopt",
    "recvmsg",    "send",          "sendto",          "close",           "stat",
    "stat64",     "fstat",         "fstat64",         "newfstatat",      "fstatat64",
    "statx",      "getdents64",    "fdatasync",       "fcntl",           "fcntl64",
    "brk",        "munmap",        "mlock",           "futex",           "getpid",
    "getrandom",  "clock_gettime", "clock_gettime64", "restart_syscall", "rt_sigreturn",
    "exit_group",
};

/* It may read any file that its user can, and write only the time and its log. */
static bool confine(void) {
    const struct scmp_arg_cmp not_executable = {2, SCMP_CMP_MASKED_EQ, PROT_EXEC, 0},
                              reading = {2, SCMP_CMP_MASKED_EQ, O_ACCMODE | O_CREAT | O_TRUNC, O_RDONLY},
                              to_log = {0, SCMP_CMP_EQ, STDERR_FILENO, 0};
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(EPERM));
    int result = filter ? allow_store_files(filter, &time_store) : -ENOMEM;
    for (size_t i = 0; result == 0 && i < sizeof allowed / sizeof *allowed; i++) {
        int number = seccomp_syscall_resolve_name(allowed[i]);
        if (number != __NR_SCMP_ERROR)
            result = seccomp_rule_add(filter, SCMP_ACT_ALLOW, number, 0);
    }
    result = result ? result : seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(mmap), 1, not_executable);
    result = result ? result : seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(mmap2), 1, not_executable);
    result = result ? result : seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(openat), 1, reading);
    result = result ? result : seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(write), 1, to_log);
    result = result ? result : seccomp_attr_set(filter, SCMP_FLTATR_CTL_TSYNC, 1);
    result = result ? result : seccomp_load(filter);
    seccomp_release(filter);
    errno = -result;
    return result == 0;
}

/* Only while it is dumpable may a process open its own memory. */
static struct target open_self(void) {
    struct target self = {.count = TARGET_FIRST_FOLDER};
    require(prctl(PR_SET_DUMPABLE, 1) == 0 &&
                (self.descriptors[TARGET_MEMORY] = open("/proc/self/mem", O_RDONLY)) >= 0 &&
                (self.descriptors[TARGET_MAPS] = open("/proc/self/maps", O_RDONLY)) >= 0 &&
                prctl(PR_SET_DUMPABLE, 0) == 0,
            "open its own image");
    return self;
}

static void prepare(struct gate *gate, const char *state_folder) {
    struct rlimit descriptors;
    if (getrlimit(RLIMIT_NOFILE, &descriptors) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){descriptors.rlim_max, descriptors.rlim_max});
    signal(SIGPIPE, SIG_IGN);
    require(vault_start(), "take over libcrypto's memory");
    require(files_start(false, state_folder), "open its state folder");
    state_start(gate);
    errno = ENOTSUP;
    require(crypto_start() && !selftest_primitives(), "pass its self-test");
    require(survey_start(), "start its hashing thread");
}

void attester_start(const struct server_options *options, const char *state_folder,
                    int (*listen_beside)(void)) {
    struct target device = open_self();
    pid_t service = getpid(), attester = -1;
    int ready[2];
    char sign = 0;
    require(socketpair(AF_UNIX, SOCK_STREAM, 0, ready) == 0 && (attester = fork()) >= 0,
            "start its attester");
    if (attester) {
        target_close(&device);
        close(ready[1]);
        if (read(ready[0], &sign, 1) != 1)
            _exit(EXIT_FAILURE); /* The attester has said why. */
        close(ready[0]);
        return;
    }
    struct gate gate;
    struct server_options own = *options;
    require(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == service, "tie its attester to itself");
    prepare(&gate, state_folder);
    own.listener = listen_beside();
    require(chdir("/") == 0, "leave its folder");
    require(confine(), "enter its attester's seccomp sandbox");
    require(send(ready[1], &sign, 1, 0) == 1, "start its attester");
    close(ready[0]);
    close(ready[1]);
    peers_serve(&own, &gate, &device);
    _exit(EXIT_FAILURE);
}
