/* Linear-scan allocation. A frame of a few dozen rows stays in the host's first cache, where the thousands
 * of registers that a compiler declares would not. */
#include "cpu/engine/decode/passes.h"

#include "cpu/engine/state/machine.h"

struct lifetime {
    uint32_t start; /* steps, from 1; 0 if the row is never mentioned */
    uint32_t end;
    uint32_t written_in; /* 1 + the block that last wrote all of it */
    uint32_t bit;        /* 1 + its place in the sets, if it can be live on entry to a block */
    uint32_t place;
    uint32_t next_starting; /* 1 + a row that starts or ends at the same step */
    uint32_t next_ending;
};

struct allocator {
    struct body *body;
    struct lifetime *lives;
    uint32_t *row_of_bit;
    uint32_t bit_count;
    size_t set_words;
    uint64_t *live_in; /* one set for each block */
    uint64_t *written;
};

static enum row_use use_of(const struct allocator *a, uint32_t index)
{
    return (enum row_use)a->body->d->row_uses.data[index];
}

/* What the step reads; its guard comes last. */
static row_id source_at(const struct body *body, const struct step *step, uint32_t i)
{
    return i < step->source_count ? rows_in(body, step)[step->destination_count + i] : step->guard;
}

static void cover(struct lifetime *life, uint32_t step)
{
    life->start = life->start && life->start <= step ? life->start : step + 1;
    life->end = life->end > step ? life->end : step + 1;
}

static void set_bit(const struct allocator *a, uint64_t *sets, uint32_t block, const struct lifetime *life)
{
    if (sets && life->bit)
        sets[block * a->set_words + (life->bit - 1) / 64] |= UINT64_C(1) << (life->bit - 1) % 64;
}

/* Called twice: to number the rows that cross blocks, and, once there are sets, to fill them. */
static void scan_block(struct allocator *a, uint32_t block, uint32_t stamp)
{
    const struct body *body = a->body;
    for (uint32_t at = body->blocks[block].first; at < body->blocks[block].end; at++) {
        const struct step *step = &body->steps[at];
        for (uint32_t i = 0; i < read_count(step); i++) {
            row_id row = source_at(body, step, i);
            if (bank_of(row) != BANK_FRAME)
                continue;
            struct lifetime *life = &a->lives[index_of(row)];
            cover(life, at);
            if (life->written_in == stamp)
                continue;
            if (!life->bit)
                a->row_of_bit[(life->bit = ++a->bit_count) - 1] = index_of(row);
            set_bit(a, a->live_in, block, life);
        }
        for (uint32_t i = 0; i < step->destination_count; i++) {
            uint32_t index = index_of(rows_in(body, step)[i]);
            cover(&a->lives[index], at);
            if (!step->guarded || use_of(a, index) == ROW_TEMPORARY) {
                a->lives[index].written_in = stamp;
                set_bit(a, a->written, block, &a->lives[index]);
            }
        }
    }
}

static uint64_t live_out(const struct allocator *a, uint32_t block, size_t word)
{
    uint64_t live = 0;
    for (int side = 0; side < 2; side++) {
        uint32_t next = a->body->blocks[block].successors[side];
        live |= next == NO_BLOCK ? 0 : a->live_in[next * a->set_words + word];
    }
    return live;
}

static void propagate_liveness(struct allocator *a)
{
    for (bool changed = true; changed;) {
        changed = false;
        for (uint32_t block = a->body->block_count; block-- > 0;) {
            for (size_t word = 0, at = block * a->set_words; word < a->set_words; word++, at++) {
                uint64_t more = live_out(a, block, word) & ~a->written[at] & ~a->live_in[at];
                a->live_in[at] |= more;
                changed |= more != 0;
            }
        }
    }
}

static void cover_set(struct allocator *a, size_t word, uint64_t bits, uint32_t step)
{
    for (; bits; bits &= bits - 1)
        cover(&a->lives[a->row_of_bit[word * 64 + (size_t)__builtin_ctzll(bits)]], step);
}

static bool find_lifetimes(struct allocator *a)
{
    struct body *body = a->body;
    for (uint32_t block = 0; block < body->block_count; block++)
        scan_block(a, block, block + 1);
    a->set_words = (a->bit_count + 63) / 64;
    a->live_in = body_array(body, body->block_count * a->set_words, sizeof(uint64_t));
    a->written = body_array(body, body->block_count * a->set_words, sizeof(uint64_t));
    if (!a->live_in || !a->written)
        return false;
    for (uint32_t block = 0; block < body->block_count; block++)
        scan_block(a, block, body->block_count + block + 1);
    propagate_liveness(a);
    for (uint32_t block = 0; block < body->block_count; block++) {
        for (size_t word = 0; word < a->set_words; word++) {
            cover_set(a, word, a->live_in[block * a->set_words + word], body->blocks[block].first);
            cover_set(a, word, live_out(a, block, word), body->blocks[block].end - 1);
        }
    }
    return true;
}

static void list_unwritten_rows(struct allocator *a)
{
    struct buffer *rows = &a->body->d->builder->program->rows;
    struct step *step = &a->body->steps[GARBAGE_STEP];
    step->first_row = BUFFER_COUNT(*rows, row_id);
    for (uint32_t bit = 0; bit < a->bit_count && step->destination_count < UINT16_MAX; bit++) {
        row_id row = row_in(BANK_FRAME, a->row_of_bit[bit]);
        if (a->live_in[bit / 64] >> bit % 64 & 1)
            step->destination_count += buffer_append(rows, &row, sizeof row);
    }
    if (!step->destination_count)
        make_idle(step);
}

/* A row is freed only after its last step, so no step's destination shares a place with another source. */
static void assign_places(struct allocator *a)
{
    struct body *body = a->body;
    uint32_t *starting = body_array(body, body->count + 1, sizeof(uint32_t));
    uint32_t *ending = body_array(body, body->count + 1, sizeof(uint32_t));
    uint32_t *vacant = body_array(body, body->row_count, sizeof(uint32_t));
    if (!starting || !ending || !vacant)
        return;
    for (uint32_t i = 0; i < body->row_count; i++) {
        struct lifetime *life = &a->lives[i];
        life->next_starting = starting[life->start];
        life->next_ending = ending[life->end];
        starting[life->start] = ending[life->end] = i + 1;
    }
    uint32_t vacancies = 0, live = 0, *size = &body->d->routine->frame_rows;
    for (uint32_t step = 1; step <= body->count; step++) {
        for (uint32_t i = starting[step]; i; i = a->lives[i - 1].next_starting) {
            a->lives[i - 1].place = vacancies ? vacant[--vacancies] : (*size)++;
            live += use_of(a, i - 1) == ROW_OF_REGISTER;
        }
        for (uint32_t i = ending[step]; i; i = a->lives[i - 1].next_ending) {
            vacant[vacancies++] = a->lives[i - 1].place;
            live -= use_of(a, i - 1) == ROW_OF_REGISTER;
        }
        body->d->builder->most_live_rows = (uint32_t)larger(body->d->builder->most_live_rows, live);
    }
}

static void rename_row(const struct allocator *a, row_id *row)
{
    if (bank_of(*row) == BANK_FRAME)
        *row = row_in(BANK_FRAME, a->lives[index_of(*row)].place);
}

void allocate_rows(struct body *body)
{
    struct allocator a = {
        .body = body,
        .lives = body_array(body, body->row_count, sizeof(struct lifetime)),
        .row_of_bit = body_array(body, body->row_count, sizeof(uint32_t)),
    };
    if (!a.lives || !a.row_of_bit || !find_lifetimes(&a))
        return;
    list_unwritten_rows(&a);
    assign_places(&a);
    for (struct step *step = body->steps; step < body->steps + body->count; step++) {
        for (uint32_t i = 0; i < step->destination_count + (uint32_t)step->source_count; i++)
            rename_row(&a, &rows_in(body, step)[i]);
        if (step->guarded)
            rename_row(&a, &step->guard);
        if (step->kind == STEP_CALL)
            step->caller_rows = body->d->routine->frame_rows;
    }
}
