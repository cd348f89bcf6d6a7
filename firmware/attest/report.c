/* Whatever cannot be read gets an entry with no digest, so that nothing is left out in silence. */
#include "report.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "hasher.h"

enum {
    MOST_SECONDS = 20,
    MOST_DEPTH = 16,
    LONGEST_MAPS_LINE = 4 * PATH_MAX + 256,
    /* A .pyc file's header holds its source's time of change, which differs between equal installs. */
    BYTECODE_HEADER = 16,
};

static const char *const folder_names[TARGET_FOLDERS] = {"rvtee", "pysecube", "paramiko"};

static uint64_t seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec;
}

static bool may_go_on(struct report *report) {
    if (seconds() > report->deadline)
        report->out.overrun = true;
    return !report->out.overrun;
}

struct report report_begin(struct writer out) {
    return (struct report){out, seconds() + MOST_SECONDS};
}

/* Returns where the digest goes, if the entry has one and there is room. */
static uint8_t *add(struct report *report, enum entry_kind kind, const char *name, uint64_t place,
                    uint64_t size, bool has_digest) {
    write_u32(&report->out, kind);
    write_string(&report->out, (struct bytes){(const uint8_t *)name, strlen(name)});
    write_u64(&report->out, place);
    write_u64(&report->out, size);
    write_u32(&report->out, has_digest ? DIGEST_SIZE : 0);
    struct writer digest = write_later(&report->out, has_digest ? DIGEST_SIZE : 0);
    return digest.left ? digest.next : NULL;
}

/* Gives the hasher one message, which the caller ends. False unless every byte was read. */
static bool read_all(struct report *report, int file, uint64_t start, uint64_t size) {
    while (size && may_go_on(report) && hasher_read(file, &start, &size))
        continue;
    return !size;
}

void report_process(struct report *report, const struct target *target) {
    add(report, ENTRY_PROCESS, "", (uint64_t)target->pid, target->uid, false);
}

void report_range(struct report *report, const struct target *target, uint64_t start, uint64_t size) {
    bool read = read_all(report, target->descriptors[TARGET_MEMORY], start, size);
    hasher_end(add(report, ENTRY_RANGE, "", start, size, read));
}

static bool add_mapping(struct report *report, int memory, enum entry_kind kind, const char *line) {
    uint64_t start, end, offset;
    char access[5];
    int name_at = 0;
    sscanf(line, "%" SCNx64 "-%" SCNx64 " %4s %" SCNx64 " %*s %*s %n", &start, &end, access, &offset,
           &name_at);
    if (!name_at)
        return false;
    const char *name = line + name_at;
    /* That page is the kernel's: no process can read or change it. */
    if (strchr(access, 'x') && strcmp(name, "[vsyscall]") != 0)
        hasher_end(
            add(report, kind, name, offset, end - start, read_all(report, memory, start, end - start)));
    return true;
}

/* With pread, since the target may share the descriptor's position and move it past a line. */
static bool add_mappings(struct report *report, const struct target *target, enum entry_kind kind) {
    static char text[LONGEST_MAPS_LINE];
    size_t held = 0;
    for (off_t position = 0; may_go_on(report);) {
        ssize_t got = pread(target->descriptors[TARGET_MAPS], text + held, sizeof text - held, position);
        if (got <= 0)
            return got == 0 && position && !held;
        position += got;
        held += (size_t)got;
        char *line = text;
        for (char *end; (end = memchr(line, '\n', held)); line = end + 1) {
            *end = '\0';
            held -= (size_t)(end + 1 - line);
            if (!add_mapping(report, target->descriptors[TARGET_MEMORY], kind, line))
                return false;
        }
        memmove(text, line, held);
    }
    return false;
}

void report_mappings(struct report *report, const struct target *target, enum entry_kind kind) {
    if (!add_mappings(report, target, kind))
        add(report, kind, "[maps]", 0, 0, false);
}

static void add_file(struct report *report, int folder, const char *name, const char *path) {
    struct stat status;
    int file = openat(folder, name, O_RDONLY | O_NONBLOCK | O_NOCTTY);
    if (file >= 0 && fstat(file, &status) == 0 && S_ISREG(status.st_mode)) {
        const char *suffix = strrchr(name, '.');
        uint64_t size = (uint64_t)status.st_size;
        uint64_t skip = suffix && !strcmp(suffix, ".pyc") && size >= BYTECODE_HEADER ? BYTECODE_HEADER : 0;
        hasher_end(add(report, ENTRY_FILE, path, 0, size, read_all(report, file, skip, size - skip)));
    } else {
        add(report, ENTRY_FILE, path, 0, 0, false);
    }
    if (file >= 0)
        close(file);
}

/* Follows symbolic links, as an import does. `path` has room for MOST_DEPTH further names. */
static void add_folder(struct report *report, int parent, const char *name, char *path, int depth) {
    int folder = depth < MOST_DEPTH ? openat(parent, name, O_RDONLY | O_DIRECTORY) : -1;
    DIR *listing = folder < 0 ? NULL : fdopendir(folder);
    size_t length = strlen(path);
    const struct dirent *entry;
    while (listing && may_go_on(report) && (errno = 0, entry = readdir(listing))) {
        struct stat status;
        if (!strcmp(entry->d_name, ".") || !strcmp(entry->d_name, ".."))
            continue;
        snprintf(path + length, NAME_MAX + 2, "/%.*s", NAME_MAX, entry->d_name);
        mode_t type = entry->d_type == DT_REG                           ? S_IFREG
                      : fstatat(folder, entry->d_name, &status, 0) == 0 ? status.st_mode & S_IFMT
                                                                        : 0;
        if (type == S_IFDIR)
            add_folder(report, folder, entry->d_name, path, depth + 1);
        else if (type == S_IFREG)
            add_file(report, folder, entry->d_name, path);
        else
            add(report, ENTRY_FILE, path, 0, 0, false);
        path[length] = '\0';
    }
    if (!listing || errno)
        add(report, ENTRY_FILE, path, 0, 0, false);
    if (listing)
        closedir(listing);
    else if (folder >= 0)
        close(folder);
}

void report_files(struct report *report, const struct target *target) {
    char path[(MOST_DEPTH + 1) * (NAME_MAX + 2)];
    for (size_t i = 0; i < TARGET_FOLDERS; i++)
        add_folder(report, target->descriptors[TARGET_FIRST_FOLDER + i], ".", strcpy(path, folder_names[i]),
                   0);
}
