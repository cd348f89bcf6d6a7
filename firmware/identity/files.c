#include "files.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <openssl/crypto.h>

enum {
    LARGEST_STORE = 4 * 1024 * 1024,
    LOCK_PAUSE_MS = 5,
    LOCK_ATTEMPTS = 30 * 1000 / LOCK_PAUSE_MS,
    READING = O_RDONLY | O_NONBLOCK,
};

const struct store key_store = STORE_NAMED("identity-keys");

static bool named_by_host;
static int own_folder = -1;

bool files_start(bool host_names_folder, const char *own) {
    named_by_host = host_names_folder;
    if (!own)
        return true;
    if (mkdir(own, 0700) != 0 && errno != EEXIST)
        return false;
    own_folder = open(own, O_RDONLY | O_DIRECTORY);
    return own_folder >= 0;
}

bool files_host_names_folder(void) {
    return named_by_host;
}

bool files_own_folder_is_private(void) {
    struct stat status;
    errno = EPERM;
    return fstat(own_folder, &status) == 0 && (status.st_uid == geteuid() || status.st_uid == 0) &&
           !(status.st_mode & (S_IWGRP | S_IWOTH));
}

enum status files_open_folder(struct bytes named, int *folder) {
    char path[PATH_MAX] = "";
    *folder = -1;
    if (!named_by_host) {
        if (own_folder < 0)
            return STATUS_NO_STORE_FOLDER;
        *folder = fcntl(own_folder, F_DUPFD, 0);
        return *folder < 0 ? STATUS_STORE_UNREADABLE : STATUS_OK;
    }
    if (named.size == 0 || named.size >= sizeof path || memchr(named.data, 0, named.size))
        return STATUS_WRONG_LENGTH;
    *folder = openat(AT_FDCWD, memcpy(path, named.data, named.size), O_RDONLY | O_DIRECTORY);
    return *folder >= 0 ? STATUS_OK : errno == ENOENT ? STATUS_NO_STORE : STATUS_STORE_UNREADABLE;
}

enum status files_lock(const struct store *store, int folder, int *lock) {
    *lock = openat(folder, store->lock, O_RDWR | O_CREAT | O_NOFOLLOW | O_NONBLOCK, 0600);
    if (*lock < 0)
        return STATUS_STORE_UNWRITABLE;
    for (int attempt = 0; attempt < LOCK_ATTEMPTS; attempt++) {
        if (flock(*lock, LOCK_EX | LOCK_NB) == 0)
            return STATUS_OK;
        if (errno != EWOULDBLOCK)
            return STATUS_STORE_UNWRITABLE;
        poll(NULL, 0, LOCK_PAUSE_MS);
    }
    return STATUS_STORE_BUSY;
}

static enum status read_whole(int file, uint8_t **content, size_t *size) {
    off_t end = lseek(file, 0, SEEK_END);
    if (end < 0)
        return STATUS_STORE_UNREADABLE;
    if (end == 0 || end > LARGEST_STORE)
        return STATUS_STORE_DAMAGED;
    *size = (size_t)end;
    *content = OPENSSL_malloc(*size);
    return *content && pread(file, *content, *size, 0) == end ? STATUS_OK : STATUS_STORE_UNREADABLE;
}

enum status files_read(const struct store *store, int folder, bool before_write, uint8_t **content,
                       size_t *size) {
    int file = openat(folder, store->name, READING | (before_write ? O_NOFOLLOW : 0));
    if (file < 0)
        return errno == ENOENT                  ? STATUS_NO_STORE
               : errno == ELOOP && before_write ? STATUS_STORE_UNWRITABLE
                                                : STATUS_STORE_UNREADABLE;
    enum status status = read_whole(file, content, size);
    close(file);
    return status;
}

bool files_ends_with(const struct store *store, int folder, struct bytes tail) {
    uint8_t found[CRYPTO_MAX_DIGEST];
    int file = tail.size <= sizeof found ? openat(folder, store->name, READING) : -1;
    if (file < 0)
        return false;
    off_t start = lseek(file, -(off_t)tail.size, SEEK_END);
    bool same = start >= 0 && pread(file, found, tail.size, start) == (ssize_t)tail.size &&
                memcmp(found, tail.data, tail.size) == 0;
    close(file);
    return same;
}

static bool write_draft(const struct store *store, int folder, struct bytes content) {
    int file = openat(folder, store->draft, O_WRONLY | O_CREAT | O_EXCL, 0600);
    if (file < 0)
        return false;
    bool written = pwrite(file, content.data, content.size, 0) == (ssize_t)content.size && fsync(file) == 0;
    return close(file) == 0 && written;
}

enum status files_replace(const struct store *store, int folder, struct bytes content) {
    if (content.size > LARGEST_STORE)
        return STATUS_STORE_FULL;
    unlinkat(folder, store->draft, 0);
    if (write_draft(store, folder, content) && renameat(folder, store->draft, folder, store->name) == 0)
        return fsync(folder) == 0 ? STATUS_OK : STATUS_STORE_UNWRITABLE;
    unlinkat(folder, store->draft, 0);
    return STATUS_STORE_UNWRITABLE;
}
