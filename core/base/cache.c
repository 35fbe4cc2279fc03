#include "base/cache.h"

#include "base/file.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { DAY = 24 * 60 * 60, KEPT_FOR = 30 * DAY, KEY_DIGITS = 32, FOLDER_MAX = PATH_MAX - 64 };

/* Entries become device code, so a folder that someone else can write is not used. */
static bool find_folder(char folder[FOLDER_MAX])
{
    const char *chosen = getenv("NEUTRINO_CACHE"), *shared = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    int length = FOLDER_MAX;
    if (chosen && chosen[0])
        length = strcmp(chosen, "off") == 0 ? length : snprintf(folder, FOLDER_MAX, "%s", chosen);
    else if (shared && shared[0] == '/')
        length = snprintf(folder, FOLDER_MAX, "%s/neutrino", shared);
    else if (home && home[0] == '/')
        length = snprintf(folder, FOLDER_MAX, "%s/.cache/neutrino", home);
    struct stat status;
    return length < FOLDER_MAX &&
           (stat(folder, &status) == 0 ||
            (file_make_folders(folder, 0700, NULL) && stat(folder, &status) == 0)) &&
           status.st_uid == geteuid() && !(status.st_mode & (S_IWGRP | S_IWOTH));
}

static bool find_entry(struct hash128 key, char path[PATH_MAX])
{
    char folder[FOLDER_MAX];
    return find_folder(folder) &&
           snprintf(path, PATH_MAX, "%s/%016" PRIx64 "%016" PRIx64, folder, key.high, key.low) > 0;
}

/* An entry is its value, then a checksum. */
static uint64_t checksum(struct hash128 key, const void *value, size_t size)
{
    return hash_bytes(value, size) ^ key.low;
}

/* Reading anything else might never end. */
static bool is_plain_file(const char *path)
{
    struct stat status;
    return lstat(path, &status) == 0 && S_ISREG(status.st_mode);
}

bool cache_get(struct hash128 key, struct buffer *value)
{
    char path[PATH_MAX];
    uint64_t stored;
    if (find_entry(key, path) && is_plain_file(path) && file_read(path, value, NULL) &&
        value->length > sizeof stored) {
        memcpy(&stored, value->data + value->length - sizeof stored, sizeof stored);
        buffer_truncate(value, value->length - sizeof stored);
        if (stored == checksum(key, value->data, value->length)) {
            utimensat(AT_FDCWD, path, NULL, 0);
            return true;
        }
    }
    buffer_free(value);
    return false;
}

void cache_put(struct hash128 key, const void *value, size_t size)
{
    char path[PATH_MAX];
    uint64_t sum = checksum(key, value, size);
    struct buffer entry = {0};
    if (find_entry(key, path) && buffer_append(&entry, value, size) &&
        buffer_append(&entry, &sum, sizeof sum))
        file_replace(path, entry.data, entry.length, NULL);
    buffer_free(&entry);
}

static bool is_older(int folder, const char *name, time_t age)
{
    struct stat status;
    return fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) != 0 || time(NULL) - status.st_mtime > age;
}

/* Or what a killed writer left of one. */
static bool is_entry(const char *name)
{
    if (strspn(name, "0123456789abcdef") != KEY_DIGITS)
        return false;
    return !name[KEY_DIGITS] || (name[KEY_DIGITS] == '.' && strlen(name + KEY_DIGITS) == strlen(".XXXXXX"));
}

bool cache_is_usable(void)
{
    char folder[FOLDER_MAX];
    return find_folder(folder) && access(folder, W_OK) == 0;
}

void cache_prune(void)
{
    static const char stamp[] = "pruned";
    char folder[FOLDER_MAX], path[PATH_MAX];
    DIR *listing = find_folder(folder) ? opendir(folder) : NULL;
    if (!listing)
        return;
    snprintf(path, sizeof path, "%s/%s", folder, stamp);
    if (is_older(dirfd(listing), stamp, DAY) && file_replace(path, "", 0, NULL))
        for (const struct dirent *entry; (entry = readdir(listing));)
            if (is_entry(entry->d_name) && is_older(dirfd(listing), entry->d_name, KEPT_FOR))
                unlinkat(dirfd(listing), entry->d_name, 0);
    closedir(listing);
}
