#include "server.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "clock.h"
#include "device.h"
#include "event_loop.h"
#include "locked_memory.h"
#include "shared_link.h"

enum {
    SLOTS_PER_LINK = 4096,
    SERVICE_SLOTS = 16 * SLOTS_PER_LINK,
    MAX_HOSTS = 512,
    SPARE_AREAS = 12,
    CACHE_LINE = 64,
    REQUEST_AREA = (MAX_REQUEST + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE,
    SHARED_SIZE = REQUEST_AREA + MAX_RESPONSE,
};

_Static_assert((int)MAX_HOSTS <= LOOP_PLACES, "each host needs a place in the loop");

/* What one user holds. */
struct usage {
    uint32_t hosts, slots;
    uid_t id;
};

struct host {
    int socket;
    uint8_t *shared;
    struct link link;
    struct usage *user;
};

static struct device device;
static uint32_t slots_per_link, slots_locked, agreements_locked;
static struct host hosts[MAX_HOSTS];
static const struct server_options *serving;
static struct usage users[MAX_ALLOWED_USERS], share;
static server_review *review;
static bool copies; /* No memory is shared with the only host. */
static size_t
    spare_size; /* Of all the spare areas. A service has none, as its clients would choose its size. */

/* A new slot holds no secret until a later request, but an agreement gets one at once. */
static void lock_ahead(void) {
    for (; slots_locked < device.slots_used; slots_locked++)
        lock_memory(&device.slots[slots_locked], sizeof *device.slots);
    for (; agreements_locked <= device.agreements_used && agreements_locked < device.slots_used;
         agreements_locked++)
        lock_memory(&device.agreements[agreements_locked], sizeof *device.agreements);
}

bool server_start(const struct server_options *options) {
    review = options->review;
    device.extensions = options->extensions;
    slots_per_link = options->slots_per_link ? options->slots_per_link : SLOTS_PER_LINK;
    device.slot_count = options->listener < 0 ? slots_per_link : SERVICE_SLOTS;
    uint32_t shares = options->listener < 0 ? 1 : (uint32_t)options->users.count;
    share = (struct usage){.hosts = MAX_HOSTS / shares, .slots = device.slot_count / shares};
    for (size_t i = 0; i < shares; i++)
        users[i].id = options->listener < 0 ? geteuid() : options->users.ids[i];
    size_t size = device.slot_count * (sizeof *device.slots + sizeof *device.agreements);
    device.slots =
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (device.slots == MAP_FAILED) {
        /* Under a low limit on memory, a child makes do with fewer. */
        struct server_options fewer = *options;
        fewer.slots_per_link = slots_per_link / 8;
        return options->listener < 0 && fewer.slots_per_link && server_start(&fewer);
    }
    device.agreements = (struct agreement *)(device.slots + device.slot_count);
    madvise(device.slots, size, MADV_NOHUGEPAGE); /* Or the first slot would cost a huge page. */
    /* PINs and imported keys pass through the work buffer. A page of it costs memory only once it is used. */
    if (mlock2(&device, sizeof device, MLOCK_ONFAULT) != 0)
        lock_memory(&device, sizeof device);
    device_start(&device);
    return true;
}

const char *server_failed_test(void) {
    return device.failed_test;
}

void server_refuse(int socket, const char *reason) {
    struct shared_link_greeting greeting = {.magic = SHARED_LINK_MAGIC};
    snprintf(greeting.refusal, sizeof greeting.refusal, "%s", reason);
    send(socket, &greeting, sizeof greeting, MSG_DONTWAIT | MSG_NOSIGNAL);
}

static bool greet(int socket, int memory) {
    struct shared_link_greeting greeting = {SHARED_LINK_MAGIC, REQUEST_AREA, MAX_RESPONSE, ""};
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof memory)] = {0};
    struct iovec part = {&greeting, sizeof greeting};
    struct msghdr message = {
        .msg_iov = &part, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof control};
    struct cmsghdr *rights = CMSG_FIRSTHDR(&message);
    *rights = (struct cmsghdr){
        .cmsg_len = CMSG_LEN(sizeof memory), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(rights), &memory, sizeof memory);
    if (memory < 0)
        message.msg_controllen = 0;
    return sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL) > 0;
}

static size_t mapped_size(void) {
    return spare_size ? shared_link_pages(SHARED_SIZE) + spare_size : SHARED_SIZE;
}

static void *map_file(int memory) {
    if (ftruncate(memory, (off_t)mapped_size()) != 0)
        return MAP_FAILED;
    return mmap(NULL, mapped_size(), PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0);
}

/* F_SEAL_SHRINK keeps a host from shrinking the memory under us, which would be a SIGBUS. */
static uint8_t *share_memory(int socket) {
    bool is_child = serving->only_host >= 0;
    int memory = memfd_create("rvtee-link", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (memory < 0)
        return NULL;
    spare_size = is_child ? SPARE_AREAS * shared_link_pages(MAX_RESPONSE) : 0;
    void *shared = map_file(memory);
    if (shared == MAP_FAILED && spare_size) {
        spare_size = 0;
        shared = map_file(memory);
    }
    if (shared == MAP_FAILED && errno == EFBIG && is_child) {
        copies = true;
        shared = mmap(NULL, SHARED_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    }
    if (shared != MAP_FAILED && (fcntl(memory, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0 ||
                                 !greet(socket, copies ? -1 : memory))) {
        munmap(shared, mapped_size());
        shared = MAP_FAILED;
    }
    close(memory);
    return shared == MAP_FAILED ? NULL : shared;
}

static void refuse_and_close(int socket, const char *reason) {
    server_refuse(socket, reason);
    close(socket);
}

static void add_host(int socket, struct usage *user) {
    size_t index = loop_free_place();
    if (user->hosts == share.hosts) {
        refuse_and_close(socket, "this user has too many clients");
        return;
    }
    hosts[index] =
        (struct host){.socket = socket, .shared = share_memory(socket), .link.user = user->id, .user = user};
    if (!hosts[index].shared) {
        char reason[96];
        snprintf(reason, sizeof reason, "it could not make shared memory: %s", strerror(errno));
        refuse_and_close(socket, reason);
        return;
    }
    user->hosts++;
    loop_watch(index, socket, POLLIN, NO_DEADLINE);
}

static void drop_host(size_t index) {
    hosts[index].user->hosts--;
    hosts[index].user->slots -= hosts[index].link.connections;
    device_drop_link(&device, &hosts[index].link);
    wipe_stack();
    munmap(hosts[index].shared, mapped_size());
    hosts[index].shared = NULL;
    close(hosts[index].socket);
    loop_unwatch(index);
}

static void accept_host(int socket) {
    struct ucred peer;
    size_t user = users_find_peer(&serving->users, socket, &peer);
    if (user < serving->users.count)
        add_host(socket, &users[user]);
    else
        refuse_and_close(socket, "this user is not allowed; start the service with --allow-user");
}

static uint32_t compute(struct host *host, struct bytes request, uint8_t *response) {
    uint64_t started = clock_ns(CLOCK_MONOTONIC);
    device.memory_locked = all_memory_is_locked();
    device.stack_is_dirty = false;
    uint32_t elsewhere = host->user->slots - host->link.connections, room = share.slots - elsewhere;
    device.slots_per_link = room < slots_per_link ? room : slots_per_link;
    size_t size = device_handle(&device, &host->link, request, response);
    host->user->slots = elsewhere + host->link.connections;
    if (review)
        size = review(response, size);
    if (device.stack_is_dirty)
        wipe_stack();
    lock_ahead();
    host->link.busy_ns += clock_ns(CLOCK_MONOTONIC) - started;
    return (uint32_t)size;
}

/* Only a child copies, so its waiting holds up no other host. */
static bool copy(int socket, uint8_t *area, size_t size, short direction) {
    for (size_t done = 0, piece; copies && done < size; done += piece) {
        piece = size - done < SHARED_LINK_PIECE ? size - done : SHARED_LINK_PIECE;
        struct pollfd watched[] = {{socket, direction, 0}, {serving->stop, POLLIN, 0}};
        poll(watched, 2, -1);
        ssize_t moved = direction == POLLIN ? recv(socket, area + done, piece, MSG_DONTWAIT)
                                            : send(socket, area + done, piece, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (moved != (ssize_t)piece)
            return false;
    }
    return true;
}

static bool answer(int socket, uint32_t size) {
    return send(socket, &size, sizeof size, MSG_DONTWAIT | MSG_NOSIGNAL) == sizeof size;
}

static bool serve_in_place(struct host *host, struct shared_link_in_place message) {
    size_t area_size = shared_link_pages(MAX_RESPONSE), start = message.offset % area_size;
    if (message.offset >= spare_size || message.size > area_size - start)
        return false;
    uint8_t *request = host->shared + shared_link_pages(SHARED_SIZE) + message.offset;
    return answer(host->socket, compute(host, (struct bytes){request, message.size}, request - start));
}

/* False for a host that has gone, sends a malformed message, or leaves its answers unread. */
static bool serve(struct host *host, int socket) {
    struct shared_link_in_place message;
    ssize_t received = recv(socket, &message, sizeof message, MSG_DONTWAIT | MSG_TRUNC);
    if (received == sizeof message)
        return serve_in_place(host, message);
    if (received != sizeof message.size)
        return received < 0 && (errno == EAGAIN || errno == EINTR);
    uint32_t size = message.size;
    if (!copy(socket, host->shared, size < REQUEST_AREA ? size : REQUEST_AREA, POLLIN))
        return false;
    size = compute(host, (struct bytes){host->shared, size}, host->shared + REQUEST_AREA);
    return answer(socket, size) && copy(socket, host->shared + REQUEST_AREA, size, POLLOUT);
}

static void serve_or_drop(size_t index) {
    if (!serve(&hosts[index], hosts[index].socket))
        drop_host(index);
}

static bool is_needed(void) {
    return (serving->listener >= 0 || loop_places_used()) &&
           (!serving->parent || getsid(serving->parent) >= 0);
}

void server_run(const struct server_options *options) {
    serving = options;
    if (options->only_host >= 0)
        add_host(options->only_host, users);
    loop_run(&(struct event_loop){.listener = options->listener,
                                  .stop = options->stop,
                                  .accepts_per_turn = 1,
                                  .ticks = options->parent != 0,
                                  .accepted = accept_host,
                                  .ready = serve_or_drop,
                                  .go_on = is_needed});
    while (loop_places_used())
        drop_host(loop_places_used() - 1);
}
