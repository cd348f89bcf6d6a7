#include "peers.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#include "survey.h"
#include "vault.h"

enum {
    MAX_PEERS = 1024,
    RETRY_MS = 200,
};

enum {
    WATCH_LISTENER,
    FIRST_PEER
};

enum role {
    ABSENT,
    AWAIT_MESSAGE,
    OPTED_IN,
    AWAIT_ROOM_FOR_REPORT
};

struct peer {
    enum role role;
    struct target process;
    uint8_t message[REQUEST_SIZE], *report;
    size_t received, report_size, sent;
};

static struct peer peers[MAX_PEERS];
static struct pollfd watched[FIRST_PEER + MAX_PEERS];
static struct pollfd *const sockets = watched + FIRST_PEER;
static size_t peers_used;

#define EACH(name) for (struct peer *name = peers; name < peers + peers_used; name++)

static void drop(struct peer *peer) {
    struct pollfd *socket = &sockets[peer - peers];
    close(socket->fd);
    *socket = (struct pollfd){.fd = -1};
    target_close(&peer->process);
    free(peer->report);
    *peer = (struct peer){.role = ABSENT};
}

/* Each user has an equal share of the places, so none can crowd another out. */
static bool has_room(const struct server_options *options, uid_t uid) {
    size_t held = 0;
    EACH (peer)
        held += peer->role != ABSENT && peer->process.uid == uid;
    for (size_t i = 0; i < options->user_count; i++)
        if (options->users[i] == uid)
            return held < MAX_PEERS / options->user_count;
    return false;
}

static void accept_peer(const struct server_options *options) {
    struct ucred who;
    socklen_t size = sizeof who;
    int socket = accept4(options->listener, NULL, NULL, SOCK_NONBLOCK);
    if (socket < 0) {
        watched[WATCH_LISTENER].fd = -1; /* Out of descriptors, it would stay readable: rest it. */
        return;
    }
    if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &who, &size) != 0 || !has_room(options, who.uid)) {
        close(socket);
        return;
    }
    size_t index = 0;
    while (peers[index].role != ABSENT)
        index++;
    peers[index] = (struct peer){.role = AWAIT_MESSAGE, .process = {.pid = who.pid, .uid = who.uid}};
    sockets[index] = (struct pollfd){socket, POLLIN, 0};
    if (index == peers_used)
        peers_used++;
}

static const struct target *find_target(uint32_t pid) {
    EACH (peer)
        if (peer->role == OPTED_IN && (uint32_t)peer->process.pid == pid && target_lives(&peer->process))
            return &peer->process;
    return NULL;
}

static enum outcome measure(struct report *report, const struct request *request,
                            const struct target *device) {
    if (!request->pid) {
        EACH (peer)
            if (peer->role == OPTED_IN && target_lives(&peer->process))
                report_process(report, &peer->process);
        report_device(report, device);
    } else {
        const struct target *target = find_target(request->pid);
        if (!target)
            return OUTCOME_NO_SUCH_PROCESS;
        report_process(report, target);
        survey_process(report, request, target, device);
        if (!target_lives(target))
            return OUTCOME_NO_SUCH_PROCESS;
    }
    return report->out.overrun ? OUTCOME_TOO_MUCH : OUTCOME_COMPLETE;
}

static bool write_report(struct peer *peer, const struct request *request, struct crypto_mac *mac,
                         const struct target *device) {
    static uint8_t draft[MAX_REPORT + CRYPTO_MAX_DIGEST];
    struct writer out = {draft, MAX_REPORT, false};
    write_bytes(&out, REPORT_MAGIC, MAGIC_SIZE);
    struct writer size_field = write_later(&out, 4);
    write_bytes(&out, peer->message, REQUEST_SIZE);
    struct writer outcome_field = write_later(&out, 4);
    struct report report = survey_begin(out);
    enum outcome outcome = measure(&report, request, device);
    if (report.hasher->failed)
        return false;
    size_t size = MAX_REPORT - (outcome == OUTCOME_COMPLETE ? report.out.left : out.left);
    peer->report_size = size + DIGEST_SIZE;
    write_u32(&size_field, (uint32_t)peer->report_size);
    write_u32(&outcome_field, outcome);
    if (!crypto_hmac(mac, (struct bytes){draft, size}, draft + size) ||
        !(peer->report = malloc(peer->report_size)))
        return false;
    memcpy(peer->report, draft, peer->report_size);
    peer->role = AWAIT_ROOM_FOR_REPORT;
    sockets[peer - peers].events = POLLOUT;
    return true;
}

/* The sender learns nothing of why a request is dropped. The service's log says. */
static bool answer(struct peer *peer, struct gate *gate, const struct target *device) {
    struct timespec now;
    struct request request;
    struct crypto_mac mac = {0};
    clock_gettime(CLOCK_REALTIME, &now);
    const char *fault =
        request_admit(gate, (struct bytes){peer->message, peer->received},
                      (uint64_t)now.tv_sec * SECOND_NS + (uint64_t)now.tv_nsec, &request, &mac);
    bool answered = !fault && write_report(peer, &request, &mac, device);
    crypto_mac_clear(&mac);
    vault_wipe_stack();
    if (fault)
        fprintf(stderr, "rvtee-device: dropped an attestation request from user %u: %s\n", peer->process.uid,
                fault);
    return answered;
}

/* The reply is one line: empty, or the reason for a refusal. */
static bool opt_in(struct peer *peer, int socket) {
    char line[128];
    const char *fault = target_check(&peer->process);
    if (!fault) {
        EACH (earlier)
            if (earlier->role == OPTED_IN && earlier->process.pid == peer->process.pid)
                drop(earlier);
        peer->role = OPTED_IN;
    }
    snprintf(line, sizeof line, "%s\n", fault ? fault : "");
    return send(socket, line, strlen(line), MSG_NOSIGNAL) > 0 && !fault;
}

/* Takes more of the message. Descriptors count only with its first bytes: the kernel closes any others. */
static ssize_t receive(struct peer *peer, int socket) {
    struct target *process = &peer->process;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof process->descriptors)];
    struct iovec part = {peer->message + peer->received, REQUEST_SIZE - peer->received};
    struct msghdr message = {.msg_iov = &part,
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = peer->received ? 0 : CMSG_LEN(sizeof process->descriptors)};
    ssize_t got = recvmsg(socket, &message, 0);
    const struct cmsghdr *rights = got > 0 ? CMSG_FIRSTHDR(&message) : NULL;
    if (rights && rights->cmsg_level == SOL_SOCKET && rights->cmsg_type == SCM_RIGHTS) {
        process->count = (rights->cmsg_len - CMSG_LEN(0)) / sizeof(int);
        memcpy(process->descriptors, CMSG_DATA(rights), process->count * sizeof(int));
        if (message.msg_flags & MSG_CTRUNC)
            target_close(process);
    }
    return got;
}

/* False for a peer that is done with. A process stays opted in while it holds its socket open and silent. */
static bool serve(struct peer *peer, struct gate *gate, const struct target *device) {
    int socket = sockets[peer - peers].fd;
    if (peer->role == OPTED_IN)
        return false;
    ssize_t moved = peer->role == AWAIT_MESSAGE ? receive(peer, socket)
                                                : send(socket, peer->report + peer->sent,
                                                       peer->report_size - peer->sent, MSG_NOSIGNAL);
    if (moved <= 0)
        return moved < 0 && (errno == EAGAIN || errno == EINTR);
    if (peer->role == AWAIT_ROOM_FOR_REPORT)
        return (peer->sent += (size_t)moved) < peer->report_size;
    peer->received += (size_t)moved;
    if (spells((struct bytes){peer->message, peer->received}, OPT_IN_MAGIC))
        return opt_in(peer, socket);
    return peer->received < REQUEST_SIZE || answer(peer, gate, device);
}

void peers_serve(const struct server_options *options, struct gate *gate, const struct target *device) {
    watched[WATCH_LISTENER] = (struct pollfd){options->listener, POLLIN, 0};
    for (;;) {
        int ready = poll(watched, FIRST_PEER + peers_used, watched[WATCH_LISTENER].fd < 0 ? RETRY_MS : -1);
        watched[WATCH_LISTENER].fd = options->listener;
        if (ready < 0 && errno == EINTR)
            continue;
        if (ready < 0)
            return;
        EACH (peer)
            if (sockets[peer - peers].revents && !serve(peer, gate, device))
                drop(peer);
        if (watched[WATCH_LISTENER].revents)
            accept_peer(options);
    }
}
