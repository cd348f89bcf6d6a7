/* The soft device: the firmware core as a Linux process, either one program's child or a service. */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "process.h"
#include "sandbox.h"
#include "server.h"
#include "vault.h"
#ifdef WITH_IDENTITY_KEYS
#include "identity.h"
#endif
#ifdef WITH_SEALS
#include "seals.h"
#endif
#ifdef WITH_ATTESTER
#include "attester.h"
#endif

enum {
    EXIT_USAGE = 2
};

static const struct extension *const extensions[] = {
#ifdef WITH_IDENTITY_KEYS
    &identity_commands,
#endif
#ifdef WITH_SEALS
    &seal_commands,
#endif
    NULL,
};

static struct server_options options = {
    .stop = -1, .listener = -1, .only_host = -1, .extensions = extensions};
static const char *state_folder, *socket_path;
static bool attests;

/* The sandbox keeps a service from removing its socket, so the next one does. */
static void remove_if_stale(const struct sockaddr_un *address, int type) {
    struct stat status;
    int probe = socket(AF_UNIX, type | SOCK_NONBLOCK, 0);
    if (lstat(address->sun_path, &status) == 0 && S_ISSOCK(status.st_mode) &&
        connect(probe, (const struct sockaddr *)address, sizeof *address) != 0 && errno == ECONNREFUSED)
        unlink(address->sun_path);
    close(probe);
}

static int listen_at(const char *suffix, int type) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int length = snprintf(address.sun_path, sizeof address.sun_path, "%s%s", socket_path, suffix);
    errno = ENAMETOOLONG;
    require((size_t)length < sizeof address.sun_path, "listen");
    remove_if_stale(&address, type);
    /* Other users must reach the socket for their credentials to be checked. */
    umask(options.user_count > 1 ? 0111 : 0177);
    int listener = socket(AF_UNIX, type | SOCK_NONBLOCK, 0);
    /* Only the attester takes descriptors. */
    if (options.user_count > 1 && (type == SOCK_STREAM || !refuse_descriptors(listener)))
        limit_lingering();
    bool listening = listener >= 0 && bind(listener, (struct sockaddr *)&address, sizeof address) == 0 &&
                     listen(listener, SOMAXCONN) == 0;
    require(listening, errno == EADDRINUSE ? "listen, as another service or file has that path" : "listen");
    umask(0077);
    return listener;
}

#ifdef WITH_ATTESTER
static int listen_for_attester(void) {
    return listen_at(".attest", SOCK_STREAM);
}
#endif

static void become_service(void) {
    require(sandbox_isolate(STDERR_FILENO + 1), "isolate itself");
#ifdef WITH_ATTESTER
    if (attests)
        attester_start(&options, state_folder, listen_for_attester);
#else
    errno = ENOTSUP;
    require(!attests, "attest");
#endif
    sigset_t stopping;
    sigemptyset(&stopping);
    sigaddset(&stopping, SIGINT);
    sigaddset(&stopping, SIGTERM);
    sigprocmask(SIG_BLOCK, &stopping, NULL);
    options.stop = signalfd(-1, &stopping, 0);
    require(options.stop >= 0, "watch for signals");
    options.listener = listen_at("", SOCK_SEQPACKET);
}

static bool allow_user(const char *number) {
    char *end;
    unsigned long long user = strtoull(number, &end, 10);
    if (*number < '0' || *number > '9' || *end || user >= (uid_t)-1)
        return false;
    for (size_t i = 0; i < options.user_count; i++)
        if (options.users[i] == user)
            return true;
    if (options.user_count == MAX_ALLOWED_USERS)
        return false;
    options.users[options.user_count++] = (uid_t)user;
    return true;
}

static bool read_service_arguments(int count, char **arguments) {
    attests = count > 3 && count % 2 == 0 && strcmp(arguments[count - 1], "--attest") == 0;
    count -= attests;
    if (count < 3 || count % 2 == 0 || strcmp(arguments[1], "--listen") != 0 || !*arguments[2])
        return false;
    socket_path = arguments[2];
    options.users[options.user_count++] = geteuid();
    for (int i = 3; i < count; i += 2)
        if (strcmp(arguments[i], "--state-dir") == 0 && !state_folder)
            state_folder = arguments[i + 1];
        else if (strcmp(arguments[i], "--allow-uid") != 0 || !allow_user(arguments[i + 1]))
            return false;
    return state_folder || !attests;
}

int main(int count, char **arguments) {
    if (count == 2 && strcmp(arguments[1], "--child") == 0) {
        become_child(&options);
    } else if (read_service_arguments(count, arguments)) {
        become_service();
    } else {
        fputs("usage: rvtee-device --listen PATH [--state-dir FOLDER] [--allow-uid UID]... [--attest]\n"
              "--attest needs --state-dir.\n",
              stderr);
        return EXIT_USAGE;
    }
    require(vault_start(), "take over libcrypto's memory");
#ifdef WITH_IDENTITY_KEYS
    require(files_start(options.only_host >= 0, state_folder), "open its state folder");
    require(!state_folder || files_own_folder_is_private(),
            "keep keys, as other users can write its state folder");
    require(worker_start(vault_lock_stack, vault_wipe_stack), "start its worker thread");
#endif
    require(chdir("/") == 0, "leave its folder");
    require(server_start(&options), "map its slots");
    if (options.listener >= 0 && server_failed_test()) {
        fprintf(stderr, "rvtee-device: it failed its self-test of %s\n", server_failed_test());
        _exit(EXIT_FAILURE);
    }
    require(sandbox_confine(), "enter its seccomp sandbox");
    server_run(&options);
    _exit(EXIT_SUCCESS);
}
