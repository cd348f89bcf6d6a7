#include "startup.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "sandbox.h"
#include "selftest.h"
#include "tls.h"
#include "vault.h"

void insist(bool done, const char *step, const char *reason) {
    if (done)
        return;
    fprintf(stderr, "%s: it could not %s: %s\n", program_invocation_short_name, step,
            reason ? reason : strerror(errno));
    _exit(EXIT_FAILURE);
}

void warn_if_unlocked(void) {
    static bool warned;
    if (warned || vault_all_locked())
        return;
    warned = true;
    fprintf(stderr, "%s: not all of its memory is locked, so secrets may reach swap; raise RLIMIT_MEMLOCK\n",
            program_invocation_short_name);
}

void start_as(enum role role, const char *certificate, struct party *self) {
    struct rlimit lockable;
    if (getrlimit(RLIMIT_MEMLOCK, &lockable) == 0)
        setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){lockable.rlim_max, lockable.rlim_max});
    signal(SIGPIPE, SIG_IGN);
    umask(0077);
    insist(sandbox_isolate(STDERR_FILENO + 1), "isolate itself", NULL);
    insist(vault_start(), "take over libcrypto's memory", NULL);
    const char *failed_test = crypto_start() ? selftest_primitives() : "starting the cryptographic library";
    insist(!failed_test, "pass its self-test", failed_test);
    const char *problem = tls_start(certificate, self);
    insist(!problem, "use its certificate", problem);
    insist(self->role == role, "use its certificate",
           role == ROLE_HOLDER ? "it is not a holder's" : "it is not an administrator's");
}
