/* libcrypto keeps key schedules on the ordinary heap, so the heap is locked as it grows. mlockall would
 * charge libraries and unused slots to RLIMIT_MEMLOCK too, and make allocation fail at the limit. */
#include "vault.h"

#include <malloc.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <openssl/crypto.h>

enum {
    STACK_DEPTH = 48 * 1024
};

static bool all_locked = true;
static uintptr_t page_mask, run_start, run_end;

void vault_lock(const void *memory, size_t size) {
    if (mlock(memory, size) != 0)
        all_locked = false;
}

bool vault_all_locked(void) {
    return all_locked;
}

/* Remembers one run of locked pages, so that most allocations need no system call. */
static void lock_block(const void *block, size_t size) {
    uintptr_t start = (uintptr_t)block & ~page_mask, end = ((uintptr_t)block + size + page_mask) & ~page_mask;
    if (!all_locked || (start >= run_start && end <= run_end))
        return;
    vault_lock((const void *)start, end - start);
    if (run_end == 0)
        run_start = run_end = start;
    if (start >= run_start && start <= run_end)
        run_end = end;
}

static void *allocate(size_t size, const char *file, int line) {
    (void)file, (void)line;
    void *block = malloc(size);
    if (block)
        lock_block(block, size);
    return block;
}

static void release(void *block, const char *file, int line) {
    (void)file, (void)line;
    if (block)
        explicit_bzero(block, malloc_usable_size(block));
    free(block);
}

static void *reallocate(void *old, size_t size, const char *file, int line) {
    void *block = size ? allocate(size, file, line) : NULL;
    if (block && old) {
        size_t old_size = malloc_usable_size(old);
        memcpy(block, old, old_size < size ? old_size : size);
    }
    if (block || size == 0)
        release(old, file, line);
    return block;
}

__attribute__((noinline)) static void clear_stack(bool lock) {
    char below[STACK_DEPTH];
    explicit_bzero(below, sizeof below);
    if (lock)
        vault_lock(below, sizeof below);
}

void vault_wipe_stack(void) {
    clear_stack(false);
}

bool vault_start(void) {
    page_mask = (uintptr_t)sysconf(_SC_PAGESIZE) - 1;
#ifdef M_TRIM_THRESHOLD
    /* Pages given back to the kernel would return unlocked. */
    mallopt(M_TRIM_THRESHOLD, -1);
    mallopt(M_MMAP_MAX, 0);
#endif
    clear_stack(true);
    return CRYPTO_set_mem_functions(allocate, reallocate, release);
}
