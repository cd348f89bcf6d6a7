/* Measures, and writes what it finds as a report's entries. docs/attestation.md gives the format.
 * The digests are in place once hasher_wait has returned. */
#ifndef FIRMWARE_ATTEST_REPORT_H
#define FIRMWARE_ATTEST_REPORT_H

#include "request.h"
#include "target.h"

enum {
    MAX_REPORT = 4 * 1024 * 1024
};

enum entry_kind {
    ENTRY_PROCESS = 1,
    ENTRY_DEVICE = 2,
    ENTRY_CODE = 3,
    ENTRY_FILE = 4,
    ENTRY_RANGE = 5,
};

enum outcome {
    OUTCOME_COMPLETE = 0,
    OUTCOME_NO_SUCH_PROCESS = 1,
    OUTCOME_TOO_MUCH = 2,
};

struct report {
    struct writer out; /* Its overrun also marks a measurement that has run out of time. */
    uint64_t deadline;
};

struct report report_begin(struct writer out);
void report_process(struct report *report, const struct target *target);
void report_mappings(struct report *report, const struct target *target, enum entry_kind kind);
void report_range(struct report *report, const struct target *target, uint64_t start, uint64_t size);
void report_files(struct report *report, const struct target *target);

#endif
