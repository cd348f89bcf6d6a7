#include "hasher.h"

#include <semaphore.h>
#include <unistd.h>

#include "request.h"
#include "worker.h"

enum {
    BLOCKS = 4,
    BLOCK_SIZE = 256 * 1024,
    MOST_ENDS = 64,
};

/* Many small files share a block, since waking a thread costs more than hashing one. */
struct block {
    struct job job;
    size_t size, end_count;
    struct {
        size_t at;
        uint8_t *digest;
    } ends[MOST_ENDS];
    uint8_t data[BLOCK_SIZE];
};

/* The reader fills one block. The others are with the worker, or are counted by `spare`. */
static struct block blocks[BLOCKS], *filling = blocks;
static sem_t spare;
static struct crypto_hash hash;
static bool failed;

static void hash_block(struct job *job) {
    struct block *block = (struct block *)job;
    size_t done = 0;
    for (size_t i = 0; i < block->end_count; done = block->ends[i++].at) {
        uint8_t digest[CRYPTO_MAX_DIGEST];
        crypto_hash_update(&hash, block->data + done, block->ends[i].at - done);
        if (!crypto_hash_end(&hash, digest))
            failed = true;
        else if (block->ends[i].digest)
            memcpy(block->ends[i].digest, digest, DIGEST_SIZE);
        crypto_hash_begin(&hash, HASH_SHA256);
    }
    crypto_hash_update(&hash, block->data + done, block->size - done);
    block->size = block->end_count = 0;
    sem_post(&spare);
}

static void take_spare(void) {
    while (sem_wait(&spare) != 0)
        continue;
}

static void hand_over(void) {
    filling->job.run = hash_block;
    filling->job.next = NULL;
    worker_submit(&filling->job);
    filling = &blocks[(filling - blocks + 1) % BLOCKS];
    take_spare();
}

static void nothing(void) {}

bool hasher_start(void) {
    crypto_hash_begin(&hash, HASH_SHA256);
    return sem_init(&spare, 0, BLOCKS - 1) == 0 && worker_start(nothing, nothing);
}

bool hasher_read(int file, uint64_t *start, uint64_t *size) {
    if (filling->size == BLOCK_SIZE)
        hand_over();
    size_t room = BLOCK_SIZE - filling->size;
    ssize_t got =
        pread(file, filling->data + filling->size, *size < room ? (size_t)*size : room, (off_t)*start);
    if (got <= 0)
        return false;
    filling->size += (size_t)got;
    *start += (size_t)got;
    *size -= (size_t)got;
    return true;
}

void hasher_end(uint8_t *digest) {
    filling->ends[filling->end_count].at = filling->size;
    filling->ends[filling->end_count].digest = digest;
    if (++filling->end_count == MOST_ENDS)
        hand_over();
}

bool hasher_wait(void) {
    hand_over();
    for (int i = 1; i < BLOCKS; i++)
        take_spare();
    bool sound = !failed;
    failed = false;
    for (int i = 1; i < BLOCKS; i++)
        sem_post(&spare);
    return sound;
}
