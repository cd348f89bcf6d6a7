#include "process.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "sandbox.h"
#include "shared_link.h"

static bool is_child;

void require(bool done, const char *step) {
    if (done)
        return;
    char reason[sizeof(struct shared_link_greeting)];
    snprintf(reason, sizeof reason, "it could not %s: %s", step, strerror(errno));
    if (is_child)
        server_refuse(SHARED_LINK_CHILD_SOCKET, reason);
    fprintf(stderr, "rvtee-device: %s\n", reason);
    _exit(EXIT_FAILURE);
}

/* The socket alone would not tell of the parent's death, since a forked child may hold it open. */
static void watch_parent(struct server_options *options) {
    struct ucred creator;
    socklen_t size = sizeof creator;
    require(getsockopt(options->only_host, SOL_SOCKET, SO_PEERCRED, &creator, &size) == 0, "find its parent");
#ifdef SYS_pidfd_open
    options->stop = (int)syscall(SYS_pidfd_open, creator.pid, 0);
#endif
    if (options->stop < 0 || getppid() != creator.pid)
        options->parent = creator.pid;
}

void become_child(struct server_options *options) {
    /* A service manager signals all of a program's processes, and its clean-up still needs the device. */
    static const int ignored[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2};
    for (size_t i = 0; i < sizeof ignored / sizeof *ignored; i++)
        signal(ignored[i], SIG_IGN);
    is_child = true;
    options->only_host = SHARED_LINK_CHILD_SOCKET;
    require(sandbox_isolate(SHARED_LINK_CHILD_SOCKET + 1), "isolate itself");
    watch_parent(options);
}
