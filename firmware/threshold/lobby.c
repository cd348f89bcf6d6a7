#include "lobby.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include "refresh.h"
#include "startup.h"
#include "tls.h"
#include "vault.h"

enum {
    MOST_VISITORS = 256,
    MOST_QUEUED = 128,
    WORKERS = 2 * MOST_WAITING,
    STACK_SIZE = 512 * 1024,
    ARRIVAL_MILLISECONDS = 5000, /* For the handshake and the first request. */
    IDLE_MILLISECONDS = 30 * 1000,
    LIFE_MILLISECONDS = 300 * 1000, /* So that a certificate is checked again. */
    REPLY_MILLISECONDS = 1000,
    COMPLAINT_MILLISECONDS = 1000,
    ACCEPTS_PER_TURN = 8,
};

struct queue {
    struct link links[MOST_QUEUED];
    size_t first, count;
};

static struct link visitors[MOST_VISITORS];
static struct queue asking, answered;
static int doorbell; /* Rings for `answered`. */
static size_t ready_workers;
static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t arrived = PTHREAD_COND_INITIALIZER, started = PTHREAD_COND_INITIALIZER;

/* Moves the link into the queue, if that has room. */
static bool enqueue(struct queue *queue, struct link *link) {
    pthread_mutex_lock(&turn);
    bool room = queue->count < MOST_QUEUED;
    if (room) {
        queue->links[(queue->first + queue->count++) % MOST_QUEUED] = *link;
        *link = (struct link){.socket = -1};
    }
    pthread_mutex_unlock(&turn);
    return room;
}

static bool dequeue(struct queue *queue, struct link *link, bool wait) {
    pthread_mutex_lock(&turn);
    while (wait && !queue->count)
        pthread_cond_wait(&arrived, &turn);
    bool found = queue->count > 0;
    if (found) {
        *link = queue->links[queue->first];
        queue->first = (queue->first + 1) % MOST_QUEUED;
        queue->count--;
    }
    pthread_mutex_unlock(&turn);
    return found;
}

static bool reply(struct link *link, struct bytes response, int milliseconds) {
    link->deadline = milliseconds_now() + milliseconds;
    return link_send(link, response);
}

static void serve(struct link *link) {
    uint8_t *response = OPENSSL_malloc(MAX_FRAME);
    size_t size = response ? request_serve(&link->peer, link_received(link), response) : 0;
    link_forget(link);
    if (response && reply(link, (struct bytes){response, size}, REPLY_MILLISECONDS) &&
        milliseconds_now() < link->opened + LIFE_MILLISECONDS && enqueue(&answered, link))
        eventfd_write(doorbell, 1);
    link_close(link);
    OPENSSL_clear_free(response, size);
}

static void *work(void *unused) {
    vault_lock_stack();
    pthread_mutex_lock(&turn);
    ready_workers++;
    pthread_cond_signal(&started);
    pthread_mutex_unlock(&turn);
    for (struct link link; dequeue(&asking, &link, true); vault_wipe_stack())
        serve(&link);
    return unused;
}

bool lobby_start_workers(void) {
    pthread_t thread;
    pthread_attr_t attributes;
    int error = (doorbell = eventfd(0, EFD_NONBLOCK)) < 0 ? errno : 0;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    for (size_t i = 0; !error && i < WORKERS; i++)
        error = pthread_create(&thread, &attributes, work, NULL);
    pthread_attr_destroy(&attributes);
    pthread_mutex_lock(&turn);
    while (!error && ready_workers < WORKERS)
        pthread_cond_wait(&started, &turn);
    pthread_mutex_unlock(&turn);
    errno = error;
    return !error;
}

static void hand_over(struct link *visitor) {
    static const uint8_t busy[] = {0, 0, 0, STATUS_HOLDER_BUSY};
    if (enqueue(&asking, visitor))
        pthread_cond_signal(&arrived);
    else
        reply(visitor, (struct bytes){busy, sizeof busy}, 0);
    link_close(visitor);
}

/* Anyone can cause this line, so it is rationed. */
static void complain_of(const struct link *visitor) {
    static int64_t quiet_until;
    if (milliseconds_now() < quiet_until)
        return;
    quiet_until = milliseconds_now() + COMPLAINT_MILLISECONDS;
    long result = SSL_get_verify_result(visitor->tls);
    fprintf(stderr, "rvtee-holder: refused a certificate: %s\n",
            result == X509_V_OK ? "it names no party" : X509_verify_cert_error_string(result));
}

static void attend(struct link *visitor, bool ready) {
    if (ready && link_shake_hands(visitor) && link_receive(visitor)) {
        hand_over(visitor);
    } else if (visitor->failed || visitor->deadline <= milliseconds_now()) {
        if (visitor->certificate_rejected)
            complain_of(visitor);
        link_close(visitor);
    }
}

/* In a full lobby, strangers and known parties each have a right to half. Of the kind that has more, the one
 * that has waited longest makes way. */
static struct link *make_room(void) {
    struct link *oldest[2] = {NULL, NULL};
    size_t known = 0;
    for (struct link *each = visitors; each < visitors + MOST_VISITORS; each++) {
        if (each->socket < 0)
            return each;
        bool is_known = each->peer.role;
        known += is_known;
        if (!oldest[is_known] || each->waiting_since < oldest[is_known]->waiting_since)
            oldest[is_known] = each;
    }
    struct link *leaving = oldest[known > MOST_VISITORS / 2];
    link_close(leaving);
    return leaving;
}

static void admit(int listener) {
    for (int count = 0; count < ACCEPTS_PER_TURN; count++) {
        int socket = accept4(listener, NULL, NULL, SOCK_NONBLOCK);
        if (socket < 0)
            return;
        link_open(make_room(), socket, true, ARRIVAL_MILLISECONDS);
    }
}

static void take_back(void) {
    eventfd_t rings = 0;
    struct link link;
    eventfd_read(doorbell, &rings);
    /* A link can come round again meanwhile, and then it rings again. */
    for (; rings > 0 && dequeue(&answered, &link, false); rings--) {
        struct link *visitor = make_room();
        *visitor = link;
        visitor->waiting_since = milliseconds_now();
        visitor->deadline = visitor->waiting_since + IDLE_MILLISECONDS;
        attend(visitor, true); /* libssl may hold bytes that poll cannot see. */
    }
}

_Noreturn void lobby_run(int listener) {
    struct pollfd watched[MOST_VISITORS + 2], *door = &watched[MOST_VISITORS], *bell = door + 1;
    *door = (struct pollfd){.fd = listener, .events = POLLIN};
    *bell = (struct pollfd){.fd = doorbell, .events = POLLIN};
    for (size_t i = 0; i < MOST_VISITORS; i++)
        visitors[i].socket = -1;
    for (;;) {
        int64_t patience = -1, now = milliseconds_now();
        for (size_t i = 0; i < MOST_VISITORS; i++) {
            int64_t left = visitors[i].deadline > now ? visitors[i].deadline - now : 0;
            watched[i] = (struct pollfd){.fd = visitors[i].socket, .events = visitors[i].awaited};
            if (visitors[i].socket >= 0 && (patience < 0 || left < patience))
                patience = left;
        }
        if (poll(watched, MOST_VISITORS + 2, (int)patience) < 0)
            continue;
        for (size_t i = 0; i < MOST_VISITORS; i++)
            if (visitors[i].socket >= 0)
                attend(&visitors[i], watched[i].revents);
        if (bell->revents)
            take_back();
        if (door->revents)
            admit(listener);
        vault_wipe_stack();
        warn_if_unlocked();
    }
}
