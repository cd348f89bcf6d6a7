/* The store on disk. It is replaced whole, so a reader needs no lock and a crash leaves the old or the new.
 */
#ifndef FIRMWARE_FILES_H
#define FIRMWARE_FILES_H

#include "protocol.h"
#include "wire.h"

/* The only names that are ever opened. The sandbox admits them by their addresses. */
extern const char store_name[], draft_name[], lock_name[];

/* A child's host names the folder in each request. A service has its `own`, or with NULL none. */
bool files_start(bool host_names_folder, const char *own);
bool files_host_names_folder(void);

/* The caller closes each descriptor that it is given. */
enum status files_open_folder(struct bytes named, int *folder);
enum status files_lock(int folder, int *lock);

/* The caller frees `content` with OPENSSL_free. A read before a write follows no symbolic link, which the
 * write would replace. */
enum status files_read(int folder, bool before_write, uint8_t **content, size_t *size);
bool files_ends_with(int folder, struct bytes tail);
/* Under the lock. When it returns STATUS_OK the content is on the disk. */
enum status files_replace(int folder, struct bytes content);

#endif
