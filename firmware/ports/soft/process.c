#include "process.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <unistd.h>

#include "sandbox.h"
#include "shared_link.h"

#ifndef SO_PASSRIGHTS
#define SO_PASSRIGHTS 83
#endif

enum {
    LINGER_MICROSECONDS = 100 * 1000
};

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

static void wake(int signal_number) {
    (void)signal_number;
}

void limit_lingering(void) {
    const struct timeval period = {.tv_usec = LINGER_MICROSECONDS};
    const struct sigaction action = {.sa_handler = wake, .sa_flags = SA_RESTART};
    sigset_t alarm_only;
    sigemptyset(&alarm_only);
    sigaddset(&alarm_only, SIGALRM);
    require(sigaction(SIGALRM, &action, NULL) == 0 && sigprocmask(SIG_UNBLOCK, &alarm_only, NULL) == 0 &&
                setitimer(ITIMER_REAL, &(struct itimerval){period, period}, NULL) == 0,
            "set its timer");
}

bool refuse_descriptors(int listener) {
    const int allowed = 0;
    return setsockopt(listener, SOL_SOCKET, SO_PASSRIGHTS, &allowed, sizeof allowed) == 0;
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
