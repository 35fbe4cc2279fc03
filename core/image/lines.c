/* One of a cubin's tables maps addresses to PTX lines and another to source lines; this joins them. */
#include "image/line_program.h"

#include <stdlib.h>

struct position {
    const char *file;
    uint32_t line;
    const struct source_line *inlined;
};

struct image_lines {
    struct arena arena;
    struct position *positions; /* by PTX line */
    size_t count;
};

static int compare_numbers(uint64_t a, uint64_t b)
{
    return (a > b) - (a < b);
}

static int compare_places(const struct line_row *a, const struct line_row *b)
{
    return a->section != b->section ? compare_numbers(a->section, b->section)
                                    : compare_numbers(a->address, b->address);
}

static int compare_rows(const void *left, const void *right)
{
    const struct line_row *a = left, *b = right;
    int order = compare_places(a, b);
    return order ? order : compare_numbers(a->order, b->order);
}

/* The last of the sorted `rows` at or before `place`, in the same section. */
static const struct line_row *row_covering(const struct buffer *rows, const struct line_row *place)
{
    const struct line_row *items = BUFFER_ITEMS(*rows, struct line_row);
    size_t low = 0, high = BUFFER_COUNT(*rows, struct line_row);
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (compare_places(&items[middle], place) <= 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low > 0 && items[low - 1].section == place->section ? &items[low - 1] : NULL;
}

static void join(struct image_lines *lines, const struct buffer *ptx_rows, struct buffer *source_rows)
{
    size_t count = BUFFER_COUNT(*ptx_rows, struct line_row);
    const struct line_row *rows = BUFFER_ITEMS(*ptx_rows, struct line_row);
    qsort(source_rows->data, BUFFER_COUNT(*source_rows, struct line_row), sizeof *rows, compare_rows);
    for (size_t i = 0; i < count; i++) {
        bool covers_nothing = i + 1 < count && compare_places(&rows[i], &rows[i + 1]) == 0;
        if (covers_nothing || rows[i].line >= lines->count || lines->positions[rows[i].line].file)
            continue;
        const struct line_row *source = row_covering(source_rows, &rows[i]);
        if (source && source->line != 0)
            lines->positions[rows[i].line] = (struct position){source->file, source->line, source->inlined};
    }
}

/* Many instructions leave no machine code of their own. Each .loc became a blank line, though, so lines with
 * no blank between them have one position. */
static void fill_runs(struct image_lines *lines, const char *ptx)
{
    struct position *positions = lines->positions;
    size_t run_start = 1;
    for (size_t number = 1; *ptx; number++) {
        if (*ptx == '\n')
            run_start = number + 1;
        else if (!positions[number].file && number > run_start)
            positions[number] = positions[number - 1];
        else if (positions[number].file)
            for (size_t earlier = number - 1; earlier >= run_start && !positions[earlier].file; earlier--)
                positions[earlier] = positions[number];
        ptx = strchrnul(ptx, '\n');
        if (*ptx)
            ptx++;
    }
}

/* Comments became blank lines too, so inline assembly cuts one position into runs, some of which have no row:
 * the later matrix instructions of a wgmma group, for one. Those go with the first, and other gaps with
 * neighbours that agree. */
static void fill_gaps(struct image_lines *lines, const char *ptx)
{
    struct position *positions = lines->positions;
    size_t known = 0;
    for (size_t number = 1; *ptx; number++) {
        if (!positions[number].file && strncmp(ptx, "wgmma.mma_async", strlen("wgmma.mma_async")) == 0)
            positions[number] = positions[known];
        struct position here = positions[number], before = positions[known];
        if (here.file && before.file && here.line == before.line && strcmp(here.file, before.file) == 0)
            for (size_t between = known + 1; between < number; between++)
                positions[between] = here;
        if (here.file)
            known = number;
        ptx = strchrnul(ptx, '\n');
        ptx += *ptx != 0;
    }
}

static bool read_tables(struct image_lines *lines, const struct image_code *code, struct error *err)
{
    struct cubin cubin;
    if (!cubin_open(&cubin, (struct bytes){code->cubin, code->cubin_size}, err))
        return false;
    struct buffer ptx_rows = {0}, source_rows = {0};
    bool ok = line_program_read(&cubin, ".nv_debug_line_sass", &lines->arena, &ptx_rows, err) &&
              line_program_read(&cubin, ".debug_line", &lines->arena, &source_rows, err);
    if (ok && source_rows.length > 0) {
        join(lines, &ptx_rows, &source_rows);
        fill_runs(lines, code->ptx);
        fill_gaps(lines, code->ptx);
    }
    buffer_free(&ptx_rows);
    buffer_free(&source_rows);
    cubin_close(&cubin);
    return ok;
}

struct image_lines *image_lines_read(const struct image_code *code, struct error *err)
{
    struct image_lines *lines = calloc(1, sizeof *lines);
    if (lines && (!code->ptx || !code->ptx_from_cubin))
        return lines;
    if (lines) {
        lines->count = 2;
        for (const char *at = strchr(code->ptx, '\n'); at; at = strchr(at + 1, '\n'))
            lines->count++;
        lines->positions = arena_alloc(&lines->arena, lines->count * sizeof *lines->positions);
    }
    if (lines && lines->positions ? read_tables(lines, code, err) : error_set(err, "out of memory"))
        return lines;
    image_lines_free(lines);
    return NULL;
}

bool image_lines_find(const struct image_lines *lines, uint32_t ptx_line, const char **file, uint32_t *line)
{
    if (ptx_line >= lines->count || !lines->positions[ptx_line].file)
        return false;
    *file = lines->positions[ptx_line].file;
    *line = lines->positions[ptx_line].line;
    return true;
}

const struct source_line *image_lines_inlined(const struct image_lines *lines, uint32_t ptx_line)
{
    return ptx_line < lines->count ? lines->positions[ptx_line].inlined : NULL;
}

void image_lines_free(struct image_lines *lines)
{
    if (lines)
        arena_free(&lines->arena);
    free(lines);
}
